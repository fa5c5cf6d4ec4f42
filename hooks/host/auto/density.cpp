#include "hooks/host/auto/density.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/os.hpp"
#include "core/size.hpp"

namespace hf::density {
namespace {

// Through the kernel, since the program may have made part of its block unreadable.
bool holds_data(const void* start, std::size_t length) noexcept {
  constexpr std::size_t samples = 8;
  using Sample = std::array<std::uint64_t, 32>;
  std::array<Sample, samples> copies{};
  std::array<iovec, samples> places{};
  for (std::size_t i = 0; i < samples; ++i) {
    // Off the round offsets, which are what a sparse writer hits.
    const std::size_t offset = round_down((i * length + length / 3) / samples * 3 / 4, page_bytes);
    places[i] = {to_pointer(to_number(start) + offset), sizeof(Sample)};
  }
  const iovec target{copies.data(), sizeof copies};
  os::call(SYS_process_vm_readv, os::call(SYS_gettid), &target, 1L, places.data(), samples, 0L);
  return 2 * std::ranges::count(copies, Sample{}) <= static_cast<std::ptrdiff_t>(samples);
}

[[gnu::noinline]] std::size_t resident_bytes_by_pagemap(const void* start, std::size_t length) noexcept {
  const os::File pagemap("/proc/self/pagemap", O_RDONLY);
  std::array<std::uint64_t, 256> entries;  // Filled on success.
  const std::size_t first = to_number(start) / page_bytes, count = length / page_bytes;
  std::size_t pages = 0;
  for (std::size_t done = 0; done < count; done += entries.size()) {
    const long bytes = os::call(SYS_pread64, pagemap.descriptor(), entries.data(),
                                8 * std::min(entries.size(), count - done), 8 * (first + done));
    for (long i = 0; i < bytes / 8; ++i) pages += entries[static_cast<std::size_t>(i)] >> 63U;
  }
  return pages * page_bytes;
}

}  // namespace

std::size_t resident_bytes(const void* start, std::size_t length) noexcept {
  if (avoids_mincore) return resident_bytes_by_pagemap(start, length);
  std::array<std::uint8_t, 2048> present;  // Filled on success.
  std::size_t pages = 0;
  for (std::size_t done = 0; done < length;) {
    const std::size_t part = std::min(length - done, present.size() * page_bytes);
    if (os::call(SYS_mincore, to_number(start) + done, part, present.data()) != 0) break;
    for (std::size_t i = 0; i < part / page_bytes; ++i) pages += present[i] & 1U;
    done += part;
  }
  return pages * page_bytes;
}

bool is_dense(const void* start, std::size_t length, Contents contents) noexcept {
  const auto has_pages = [&](const void* from, std::size_t bytes) {
    return resident_bytes(from, bytes) >= bytes / 4 * 3;
  };
  constexpr std::size_t samples = 16;
  if (length <= samples * huge_page_bytes) {
    if (!has_pages(start, length)) return false;
  } else {
    std::size_t dense = 0;
    for (std::size_t i = 0; i < samples; ++i) {
      dense +=
          has_pages(to_pointer(to_number(start) + round_down(length / samples * i, huge_page_bytes)), huge_page_bytes)
              ? 1
              : 0;
    }
    if (dense < samples / 4 * 3) return false;
  }
  return contents == Contents::unknown || holds_data(start, length);
}

}  // namespace hf::density
