// A copy of the segments that name modules and code, from which the next file of a limited trace gets its own.
#pragma once

#include <sys/mman.h>

#include <cstring>
#include <span>

#include "core/trace_format.hpp"
#include "os/memory.hpp"
#include "trace/reserve.hpp"

namespace hf::trace {

// Starts as zeros.
class KeptSegments {
 public:
  // False without memory.
  [[nodiscard]] bool add(SegmentKind kind, std::span<const std::uint8_t> payload) noexcept {
    const SegmentHeader header{kind, static_cast<std::uint32_t>(payload.size()), 0};
    const std::size_t size = size_ + sizeof header + payload.size();
    if (size > capacity_ && !grow(round_up(2 * size, 64 * KiB))) return false;
    std::memcpy(bytes_ + size_, &header, sizeof header);
    std::memcpy(bytes_ + size_ + sizeof header, payload.data(), payload.size());
    size_ = size;
    return true;
  }

  template <class Keeps>
  void keep_if(Keeps keeps) noexcept {
    std::size_t kept = 0;
    for (std::size_t at = 0; at < size_;) {
      SegmentHeader header{};
      std::memcpy(&header, bytes_ + at, sizeof header);
      const std::size_t length = sizeof header + header.length;
      if (keeps(header.kind, {bytes_ + at + sizeof header, header.length}))
        std::memmove(bytes_ + std::exchange(kept, kept + length), bytes_ + at, length);
      at += length;
    }
    size_ = kept;
  }

 private:
  bool grow(std::size_t capacity) noexcept {
    auto* const bytes = static_cast<std::uint8_t*>(reserve::map_table(capacity));
    if (bytes == nullptr) return false;
    os::advise(bytes, capacity, MADV_DONTFORK);
    if (bytes_ != nullptr) {
      std::memcpy(bytes, bytes_, size_);
      os::call(SYS_munmap, bytes_, capacity_);
    }
    bytes_ = bytes;
    capacity_ = capacity;
    return true;
  }

  std::uint8_t* bytes_;
  std::size_t size_, capacity_;
};

}  // namespace hf::trace
