// Turns the contents of a buffer into the payload of a chunk, without allocating.
#pragma once

#include <cstdint>
#include <span>

#include "core/trace_format.hpp"

namespace hf::trace {

// Starts as zeros, and maps its memory at first use.
class Compressor {
 public:
  // `streams` describes the two halves that follow `buffer`. Empty without memory; valid until the next call.
  std::span<const std::uint8_t> compress(Streams streams, const Streams* buffer, std::size_t stream_bytes) noexcept;

 private:
  std::uint8_t* memory_;
};

}  // namespace hf::trace
