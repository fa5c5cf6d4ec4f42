#include "host/auto/density.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/size.hpp"
#include "os/file.hpp"

namespace hf::density {
namespace {

// Through the kernel, since the program may have made part of its block unreadable.
std::size_t samples_with_data(const void* start, std::size_t length) noexcept {
  using Sample = std::array<std::uint64_t, 32>;
  std::array<Sample, data_samples> copies{};
  std::array<iovec, data_samples> places{};
  std::size_t count = 0;
  std::uintptr_t touched_granule = 0;
  for (std::size_t i = 0; i < data_samples; ++i) {
    // Off the round offsets, which are what a sparse writer hits.
    const std::size_t offset = round_down((i * length + length / 3) / data_samples, page_bytes) | page_bytes;
    const std::uintptr_t page = to_number(start) + offset, granule = round_down(page, huge_page_bytes);
    // Reading an untouched granule would map the shared zero page, and older kernels then give its writer normal ones.
    if (granule != touched_granule && !kernel.is_resident(to_pointer(page))) continue;
    touched_granule = granule;
    places[count++] = {to_pointer(page), sizeof(Sample)};
  }
  const iovec target{copies.data(), sizeof copies};
  if (count != 0) os::call(SYS_process_vm_readv, os::call(SYS_gettid), &target, 1L, places.data(), count, 0L);
  return data_samples - static_cast<std::size_t>(std::ranges::count(copies, Sample{}));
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

}  // namespace

constinit const Probe kernel = {resident_bytes, samples_with_data};

bool Probe::is_resident(const void* page) const noexcept { return resident_bytes(page, page_bytes) != 0; }

bool Probe::is_dense(const void* start, std::size_t length, Contents contents) const noexcept {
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
  return contents == Contents::unknown || samples_with_data(start, length / 4 * 3) >= data_samples / 2;
}

bool Probe::shows_data(const void* start, std::size_t length) const noexcept {
  return length != 0 && samples_with_data(start, length) >= data_samples / 4 * 3;
}

}  // namespace hf::density
