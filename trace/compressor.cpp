#include "trace/compressor.hpp"

#include <sys/mman.h>

#include <cstring>

#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#include "os/memory.hpp"
#include "trace/reserve.hpp"

namespace hf::trace {

std::span<const std::uint8_t> Compressor::compress(Streams streams, const Streams* buffer,
                                                   std::size_t stream_bytes) noexcept {
  constexpr int level = 1;
  const std::size_t workspace_bytes = ZSTD_estimateCCtxSize(level);
  if (memory_ == nullptr) {
    memory_ = static_cast<std::uint8_t*>(reserve::map_table(max_segment_bytes + workspace_bytes));
    if (memory_ == nullptr) return {};
    os::advise(memory_, max_segment_bytes + workspace_bytes, MADV_DONTFORK);
  }
  ZSTD_CCtx* const context = ZSTD_initStaticCCtx(memory_ + max_segment_bytes, workspace_bytes);
  std::memcpy(memory_, &streams, sizeof streams);
  std::size_t size = sizeof streams;
  const auto* const start = reinterpret_cast<const std::uint8_t*>(buffer + 1);
  for (const auto stream :
       {std::span(start, streams.record_bytes()), {start + stream_bytes, streams.address_bytes()}}) {
    const std::size_t added =
        ZSTD_compressCCtx(context, memory_ + size, max_segment_bytes - size, stream.data(), stream.size(), level);
    if (ZSTD_isError(added) != 0) return {};
    size += added;
  }
  return {memory_, size};
}

}  // namespace hf::trace
