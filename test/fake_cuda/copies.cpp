// Copies and fills. What matters is when each side is read or written: pageable memory at the call, all else later.
#include <algorithm>
#include <bit>
#include <cstring>

#include "state.hpp"

namespace fake {
namespace {

enum class Side { host, device, either };
enum class Timing { waits, async };

struct Place {
  char* bytes = nullptr;
  bool is_pageable = false;
};

CUresult locate(CUdeviceptr address, std::size_t size, Side side, Place& place) {
  const Allocation* const block = allocation_around(address);
  if (block == nullptr) {
    place = {reinterpret_cast<char*>(address), true};
    return side == Side::device || address == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  }
  place = {block->bytes + (address - block->base), false};
  return size <= block->size - (address - block->base) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class To, class From>
CUresult copy(To to_address, Side to_side, From from_address, Side from_side, std::size_t size, CUstream handle,
              NullStream meaning, Timing timing) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (size == 0) return CUDA_SUCCESS;
  Place to, from;
  FAKE_TRY(locate(std::bit_cast<CUdeviceptr>(to_address), size, to_side, to));
  FAKE_TRY(locate(std::bit_cast<CUdeviceptr>(from_address), size, from_side, from));
  const bool waits = timing == Timing::waits || to.is_pageable;
  if (from.is_pageable && !waits) {
    submit(stream, [to, staged = std::vector(from.bytes, from.bytes + size)] { std::ranges::copy(staged, to.bytes); });
  } else {
    submit(stream, [=] { std::memmove(to.bytes, from.bytes, size); });
  }
  if (waits) wait_for(stream);
  return CUDA_SUCCESS;
}

CUresult fill(CUdeviceptr address, unsigned char value, std::size_t size, CUstream handle, Timing timing) {
  Stream stream;
  FAKE_TRY(find_stream(handle, NullStream::legacy, stream));
  Place place;
  FAKE_TRY(locate(address, size, Side::device, place));
  const Kind kind = allocation_around(address)->kind;
  submit(stream, [=] { std::memset(place.bytes, value, size); });
  // Even the plain form waits only for memory that the host can see.
  if (timing == Timing::waits && (kind == Kind::pinned || kind == Kind::registered || kind == Kind::managed))
    wait_for(stream);
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace fake

using namespace fake;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FAKE_COPY(name, async_name, To, to_side, From, from_side)                                                \
  CUresult name(To to, From from, std::size_t size) {                                                            \
    FAKE_ENTER();                                                                                                \
    return copy(to, Side::to_side, from, Side::from_side, size, nullptr, NullStream::legacy, Timing::waits);     \
  }                                                                                                              \
  CUresult name##_ptds(To to, From from, std::size_t size) {                                                     \
    FAKE_ENTER();                                                                                                \
    return copy(to, Side::to_side, from, Side::from_side, size, nullptr, NullStream::per_thread, Timing::waits); \
  }                                                                                                              \
  CUresult async_name(To to, From from, std::size_t size, CUstream stream) {                                     \
    FAKE_ENTER();                                                                                                \
    return copy(to, Side::to_side, from, Side::from_side, size, stream, NullStream::legacy, Timing::async);      \
  }                                                                                                              \
  CUresult async_name##_ptsz(To to, From from, std::size_t size, CUstream stream) {                              \
    FAKE_ENTER();                                                                                                \
    return copy(to, Side::to_side, from, Side::from_side, size, stream, NullStream::per_thread, Timing::async);  \
  }
// NOLINTEND(bugprone-macro-parentheses)

FAKE_COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, device, const void*, host)
FAKE_COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void*, host, CUdeviceptr, device)
FAKE_COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, device, CUdeviceptr, device)
FAKE_COPY(cuMemcpy, cuMemcpyAsync, CUdeviceptr, either, CUdeviceptr, either)

// One row at a time.
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* rows, CUstream stream) {
  FAKE_ENTER();
  const CUdeviceptr from =
      rows->srcMemoryType == CU_MEMORYTYPE_HOST ? std::bit_cast<CUdeviceptr>(rows->srcHost) : rows->srcDevice;
  const CUdeviceptr to =
      rows->dstMemoryType == CU_MEMORYTYPE_HOST ? std::bit_cast<CUdeviceptr>(rows->dstHost) : rows->dstDevice;
  for (std::size_t row = 0; row < rows->Height; ++row) {
    FAKE_TRY(copy(to + row * rows->dstPitch, Side::either, from + row * rows->srcPitch, Side::either,
                  rows->WidthInBytes, stream, NullStream::legacy, Timing::async));
  }
  return CUDA_SUCCESS;
}

// There are no graphs to add to.
CUresult cuGraphMemcpyNodeSetParams(CUgraphNode /*node*/, const CUDA_MEMCPY3D* /*copy*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, std::size_t size) {
  FAKE_ENTER();
  return fill(address, value, size, nullptr, Timing::waits);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, std::size_t size, CUstream stream) {
  FAKE_ENTER();
  return fill(address, value, size, stream, Timing::async);
}
