// The driver's functions that get and give back memory. Arguments that cannot be right go straight to the driver.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/cuda/pools.hpp"
#include "gpu/cuda/virtual_memory.hpp"
#include "hooks/chain.hpp"
#include "shim/cuda/array_bytes.hpp"
#include "shim/cuda/intercepted.hpp"
#include "shim/cuda/memory.hpp"

namespace hf::cuda {

// Addresses and handles travel the chain as pointers.
template <class Handle>
Handle from_address(void* address) noexcept {
  return std::bit_cast<Handle>(address);
}

// A call that only the driver can serve. `make` takes the place for its result; `undo` takes that result.
template <class Handle, class Make, class Undo>
CUresult allocate_as_asked(hugefirst_request request, AllocationCall call, Handle* out, Make make,
                           ReleaseCall::Kind kind, Undo undo) noexcept {
  const auto forward = [&](void*& address) {
    const CUresult result = make(out);
    if (result == CUDA_SUCCESS) address = std::bit_cast<void*>(*out);
    return result;
  };
  const auto forward_undo = [&](void* address) { return undo(from_address<Handle>(address)); };
  call.size = request.size;
  call.forward = Forward<void*&>(forward);
  request.device = call.context.device;
  const Outcome outcome = allocate(request, call, {kind, Forward<void*>(forward_undo)});
  if (outcome.result == CUDA_SUCCESS) *out = from_address<Handle>(outcome.address);
  return outcome.result;
}

inline hugefirst_request request_of_kind(std::uint32_t kind, std::size_t size, const void* caller) noexcept {
  hugefirst_request request =
      chain::request_for(kind == HUGEFIRST_CALL_REGISTER ? Space::pinned : Space::device, size, 1, caller);
  request.call = kind;
  return request;
}

template <class Handle, class Free>
CUresult release_as_asked(Space space, ReleaseCall::Kind kind, Handle handle, Free free,
                          CUstream stream = nullptr) noexcept {
  const auto forward = [&](void* address) { return free(from_address<Handle>(address)); };
  return release(space, std::bit_cast<void*>(handle), {kind, Forward<void*>(forward)}, stream);
}

CUresult allocate_device(auto real, CUdeviceptr* out, std::size_t size) noexcept {
  if (out == nullptr || size == 0) return real(out, size);
  const Outcome outcome = allocate_basic(chain::request_for(Space::device, size, 1, real.caller), 0);
  *out = to_number(outcome.address);
  return outcome.result;
}

// The driver's pitch is the width rounded up to the texture alignment, so this is a basic block with a known size.
CUresult allocate_pitched(auto real, CUdeviceptr* out, std::size_t* out_pitch, std::size_t width, std::size_t height,
                          unsigned int element_bytes) noexcept {
  const Context context = contexts::current();
  const auto step =
      static_cast<std::size_t>(context ? device_attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, context.device) : 0);
  const bool is_ordinary = out != nullptr && out_pitch != nullptr && is_power_of_two(step) && width != 0 &&
                           width <= INT32_MAX && height != 0 && height <= UINT32_MAX &&
                           (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
  if (!is_ordinary) return real(out, out_pitch, width, height, element_bytes);
  const std::size_t pitch = round_up(width, step);
  const Outcome outcome = allocate_basic(chain::request_for(Space::device, pitch * height, 1, real.caller), 0);
  *out = to_number(outcome.address);
  if (outcome.result == CUDA_SUCCESS) *out_pitch = pitch;
  return outcome.result;
}

CUresult allocate_managed(auto real, CUdeviceptr* out, std::size_t size, unsigned int flags) noexcept {
  return allocate_as_asked(
      request_of_kind(HUGEFIRST_CALL_MANAGED, size, real.caller), {.context = contexts::current()}, out,
      [&](CUdeviceptr* place) { return real(place, size, flags); }, ReleaseCall::Kind::basic, driver.cuMemFree_v2);
}

template <class Make>
CUresult allocate_on_stream(hugefirst_request request, CUstream stream, CUmemoryPool pool, CUdeviceptr* out,
                            Make make) noexcept {
  request.stream = stream;
  Context context = contexts::of_stream(stream);
  if (context && pool != nullptr) context.device = device::pools::device_of(pool);
  if (context && context.device < 0) return make(out);
  return allocate_as_asked(request, {.context = context}, out, make, ReleaseCall::Kind::async,
                           [&](CUdeviceptr address) { return driver.cuMemFreeAsync(address, stream); });
}

template <DefaultStream meaning>
CUresult allocate_async(auto real, CUdeviceptr* out, std::size_t size, CUstream stream) noexcept {
  return allocate_on_stream(request_of_kind(HUGEFIRST_CALL_ASYNC, size, real.caller), explicit_stream<meaning>(stream),
                            nullptr, out, [&](CUdeviceptr* place) { return real(place, size, stream); });
}

template <DefaultStream meaning>
CUresult allocate_from_pool(auto real, CUdeviceptr* out, std::size_t size, CUmemoryPool pool,
                            CUstream stream) noexcept {
  return allocate_on_stream(request_of_kind(HUGEFIRST_CALL_POOL, size, real.caller), explicit_stream<meaning>(stream),
                            pool, out, [&](CUdeviceptr* place) { return real(place, size, pool, stream); });
}

CUresult create_pool(auto real, CUmemoryPool* out, const CUmemPoolProps* properties) noexcept {
  const CUresult result = real(out, properties);
  if (result == CUDA_SUCCESS) device::pools::note_created(*out, properties->location);
  return result;
}

CUresult free_device(auto real, CUdeviceptr address) noexcept {
  return address == 0 ? real(address) : release_basic(Space::device, to_pointer(address));
}

template <DefaultStream meaning>
CUresult free_async(auto real, CUdeviceptr address, CUstream stream) noexcept {
  return release_as_asked(
      Space::device, ReleaseCall::Kind::async, address, [&](CUdeviceptr block) { return real(block, stream); },
      explicit_stream<meaning>(stream));
}

CUresult create_virtual(auto real, CUmemGenericAllocationHandle* out, std::size_t size,
                        const CUmemAllocationProp* properties, unsigned long long flags) noexcept {
  const auto make = [&](CUmemGenericAllocationHandle* place) { return real(place, size, properties, flags); };
  if (out == nullptr || properties == nullptr || flags != 0 ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return make(out);
  }
  return allocate_as_asked(request_of_kind(HUGEFIRST_CALL_VIRTUAL, size, real.caller),
                           {.context = {.device = properties->location.id}, .properties = properties}, out, make,
                           ReleaseCall::Kind::virtual_memory, driver.cuMemRelease);
}

CUresult release_virtual(auto real, CUmemGenericAllocationHandle handle) noexcept {
  return release_as_asked(Space::device, ReleaseCall::Kind::virtual_memory, handle, real);
}

CUresult map_virtual(auto /*real*/, auto... arguments) noexcept { return device::virtual_memory::map(arguments...); }

CUresult unmap_virtual(auto /*real*/, auto... arguments) noexcept {
  return device::virtual_memory::unmap(arguments...);
}

CUresult retain_virtual(auto /*real*/, auto... arguments) noexcept {
  return device::virtual_memory::retain(arguments...);
}

template <class Handle>
CUresult create_array(auto real, Handle* out, const auto* description, auto... levels) noexcept {
  const auto destroy = [](Handle array) {
    if constexpr (std::is_same_v<Handle, CUarray>) {
      return driver.cuArrayDestroy(array);
    } else {
      return driver.cuMipmappedArrayDestroy(array);
    }
  };
  const std::size_t size = description == nullptr ? 0 : array_bytes(*description, levels...);
  return allocate_as_asked(
      request_of_kind(HUGEFIRST_CALL_ARRAY, size, real.caller), {.context = contexts::current()}, out,
      [&](Handle* place) { return real(place, description, levels...); }, ReleaseCall::Kind::array, destroy);
}

CUresult destroy_array(auto real, auto array) noexcept {
  return release_as_asked(Space::device, ReleaseCall::Kind::array, array, real);
}

CUresult allocate_pinned(auto real, void** out, std::size_t size, auto... flags) noexcept {
  if (out == nullptr || size == 0) return real(out, size, flags...);
  const Outcome outcome = allocate_basic(chain::request_for(Space::pinned, size, 16, real.caller), (0U | ... | flags));
  *out = outcome.address;
  return outcome.result;
}

CUresult free_pinned(auto real, void* address) noexcept {
  return address == nullptr ? real(address) : release_basic(Space::pinned, address);
}

CUresult register_host(auto real, void* address, std::size_t size, unsigned int flags) noexcept {
  return allocate_as_asked(
      request_of_kind(HUGEFIRST_CALL_REGISTER, size, real.caller),
      {.context = contexts::current(), .host_address = address}, &address,
      [&](void** place) { return real(*place, size, flags); }, ReleaseCall::Kind::unregister,
      driver.cuMemHostUnregister);
}

CUresult unregister_host(auto real, void* address) noexcept {
  return release_as_asked(Space::pinned, ReleaseCall::Kind::unregister, address, real);
}

}  // namespace hf::cuda
