// The driver's functions that begin and end contexts, peer access and captures.
#pragma once

#include <tuple>

#include "gpu/cuda/contexts.hpp"
#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/obtain.hpp"
#include "gpu/cuda/p2p.hpp"
#include "gpu/cuda/pinning.hpp"
#include "shim/cuda/intercepted.hpp"

namespace hf::cuda {

template <class Make>
CUresult begin_context(CUcontext* out, CUdevice ordinal, contexts::Role role, Make make) noexcept {
  const CUresult result =
      device::Device::get(ordinal) != nullptr ? device::make_with_room(device::Cache(ordinal), 0, make) : make();
  if (const Context context = result == CUDA_SUCCESS ? contexts::identify(*out, role) : Context{}) {
    contexts::count_retains(context, 1);
    device::p2p::connect_contexts();
  }
  return result;
}

// Every version has the device last.
CUresult create_context(auto real, CUcontext* out, auto... rest) noexcept {
  const CUdevice ordinal = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
  return begin_context(out, ordinal, contexts::Role::other, [&] { return real(out, rest...); });
}

CUresult retain_primary(auto real, CUcontext* out, CUdevice ordinal) noexcept {
  return begin_context(out, ordinal, contexts::Role::primary, [&] { return real(out, ordinal); });
}

// No waits or frees meanwhile, because the driver may reuse the addresses of cached blocks before we have forgotten
// them.
template <class End, class IsGone>
CUresult end_context(const Context& context, End end, IsGone is_gone) noexcept {
  if (!context) return end();
  const device_sync::NoSyncScope no_sync(context.device, device_sync::Reason::ending);
  const CUresult result = end();
  if (result == CUDA_SUCCESS && is_gone()) contexts::forget(context);
  return result;
}

CUresult destroy_context(auto real, CUcontext handle) noexcept {
  return end_context(
      contexts::find(handle), [&] { return real(handle); }, [] { return true; });
}

// It must be current, and stops being so if this was its last user.
CUresult detach_context(auto real, CUcontext handle) noexcept {
  return end_context(
      contexts::find(handle), [&] { return real(handle); }, [&] { return contexts::current().handle != handle; });
}

CUresult reset_primary(auto real, CUdevice ordinal) noexcept {
  return end_context(
      contexts::find_primary(ordinal), [&] { return real(ordinal); }, [] { return true; });
}

CUresult release_primary(auto real, CUdevice ordinal) noexcept {
  const Context context = contexts::find_primary(ordinal);
  if (contexts::count_retains(context, -1) > 0) return real(ordinal);
  const auto was_last = [&] {
    unsigned int flags = 0;
    int is_active = 0;
    return driver.cuDevicePrimaryCtxGetState(ordinal, &flags, &is_active) != CUDA_SUCCESS || is_active == 0;
  };
  return end_context(
      context, [&] { return real(ordinal); }, was_last);
}

// Green contexts share their primary context's memory, and waiting for one does not wait for the others.
CUresult use_green_context(auto real, auto... arguments) noexcept {
  device_sync::stop_caching();
  return real(arguments...);
}

CUresult enable_peer(auto /*real*/, CUcontext peer, unsigned int flags) noexcept {
  return device::p2p::enable_for_program(peer, flags);
}

CUresult disable_peer(auto /*real*/, CUcontext peer) noexcept { return device::p2p::disable_for_program(peer); }

template <DefaultStream meaning>
CUresult begin_capture(auto real, CUstream stream, auto... rest) noexcept {
  const Context context = contexts::of_stream(explicit_stream<meaning>(stream));
  const device_sync::NoSyncScope no_sync(context.device, device_sync::Reason::capture);
  // A graph keeps the kind of memory that it saw, and nothing can be unpinned until the capture has ended.
  pinning::unpin_all_copied();
  const CUresult result = real(stream, rest...);
  if (result == CUDA_SUCCESS) device_sync::capture_began(explicit_stream<meaning>(stream), context);
  return result;
}

template <DefaultStream meaning>
CUresult end_capture(auto real, CUstream stream, auto... graph) noexcept {
  const CUresult result = real(stream, graph...);
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
      result == CUDA_ERROR_STREAM_CAPTURE_UNJOINED) {
    device_sync::capture_ended(explicit_stream<meaning>(stream));
  }
  return result;
}

CUresult destroy_stream(auto real, CUstream stream) noexcept {
  const CUresult result = real(stream);
  if (result == CUDA_SUCCESS) device_sync::capture_ended(stream);
  return result;
}

}  // namespace hf::cuda
