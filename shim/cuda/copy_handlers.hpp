// Copies. A block that we pin behind the program's back has to go on behaving as pageable memory: the driver is done
// with a pageable source or target when even an asynchronous call returns.
#pragma once

#include <bit>
#include <cstdlib>
#include <cstring>

#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/pinning.hpp"
#include "runtime/thread_state.hpp"
#include "shim/cuda/intercepted.hpp"
#include "trace/recorder.hpp"

namespace hf::cuda {

// The driver stages a pageable source of about this size and returns, where a wait for the stream could hang a program.
inline constexpr std::size_t max_staged_bytes = MiB;

inline bool may_be_watched() noexcept { return settled::is_used.load(std::memory_order_relaxed); }

inline pinning::Sighting sight(auto address) noexcept { return pinning::sight(std::bit_cast<std::uintptr_t>(address)); }

// Pins either side if it is due. Returns whether the copy is from a watched block to a device.
inline bool before_copy(auto to, auto from, std::size_t size) noexcept {
  const auto is_watched_and_for_device = [&](auto host, auto other) {
    CUmemorytype type{};
    if (sight(host) == pinning::Sighting::not_watched ||
        driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, std::bit_cast<CUdeviceptr>(other)) !=
            CUDA_SUCCESS ||
        type != CU_MEMORYTYPE_DEVICE) {
      return false;
    }
    pinning::before_copy(std::bit_cast<std::uintptr_t>(host), size);
    return true;
  };
  return !is_watched_and_for_device(to, from) && is_watched_and_for_device(from, to);
}

// For a call that does not keep to the rules of pageable memory.
inline void keep_pageable(auto address) noexcept {
  pinning::unpin(std::bit_cast<std::uintptr_t>(address), 1, pinning::Which::watched);
}

inline void record_copy(auto to, auto from, std::size_t size) noexcept {
  if (trace::is_on) trace::note_copy(std::bit_cast<std::uintptr_t>(to), std::bit_cast<std::uintptr_t>(from), size);
}

CUresult copy_now(auto real, auto to, auto from, std::size_t size) noexcept {
  record_copy(to, from, size);
  if (may_be_watched()) before_copy(to, from, size);
  return real(to, from, size);
}

// Through a buffer that really is pageable.
template <class From>
std::optional<CUresult> copy_staged(auto real, auto to, From from, std::size_t size, CUstream stream) noexcept {
  const ReentrancyGuard guard;
  void* const buffer = std::malloc(size);
  if (buffer == nullptr) return std::nullopt;
  std::memcpy(buffer, std::bit_cast<const void*>(from), size);
  const CUresult result = real(to, std::bit_cast<From>(buffer), size, stream);
  std::free(buffer);
  return result;
}

template <DefaultStream meaning>
CUresult copy_async(auto real, auto to, auto from, std::size_t size, CUstream stream) noexcept {
  record_copy(to, from, size);
  if (!may_be_watched() || size == 0) return real(to, from, size, stream);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (device_sync::is_forbidden() &&
      (driver.cuStreamIsCapturing(explicit_stream<meaning>(stream), &status) != CUDA_SUCCESS ||
       status != CU_STREAM_CAPTURE_STATUS_NONE)) {
    // The graph will copy whenever it is launched.
    keep_pageable(to);
    keep_pageable(from);
    return real(to, from, size, stream);
  }
  if (before_copy(to, from, size) && size <= max_staged_bytes && sight(from) == pinning::Sighting::pinned) {
    if (const auto result = copy_staged(real, to, from, size, stream)) return *result;
  }
  // Asked before and after, since another thread may pin or unpin it meanwhile.
  const auto is_pinned = [&] {
    return sight(to) == pinning::Sighting::pinned || sight(from) == pinning::Sighting::pinned;
  };
  const bool was_pinned = is_pinned();
  const CUresult result = real(to, from, size, stream);
  const bool must_wait = result == CUDA_SUCCESS && (was_pinned || is_pinned());
  return must_wait ? driver.cuStreamSynchronize(explicit_stream<meaning>(stream)) : result;
}

CUresult copy_to_array(auto real, CUarray to, std::size_t offset, const void* from, auto... rest) noexcept {
  keep_pageable(from);
  return real(to, offset, from, rest...);
}

CUresult copy_from_array(auto real, void* to, auto... rest) noexcept {
  keep_pageable(to);
  return real(to, rest...);
}

// With CU_MEMORYTYPE_UNIFIED, a host address is in the device field.
CUresult copy_described(auto real, const auto* copy, CUstream stream) noexcept {
  if (copy != nullptr && may_be_watched()) {
    keep_pageable(copy->srcMemoryType == CU_MEMORYTYPE_HOST ? to_number(copy->srcHost) : copy->srcDevice);
    keep_pageable(copy->dstMemoryType == CU_MEMORYTYPE_HOST ? to_number(copy->dstHost) : copy->dstDevice);
  }
  return real(copy, stream);
}

// Batches and the nodes of hand-built graphs.
CUresult copy_unseen(auto real, auto... arguments) noexcept {
  pinning::stop_pinning_on_copy();
  return real(arguments...);
}

}  // namespace hf::cuda
