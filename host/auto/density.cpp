#include "host/auto/density.hpp"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/size.hpp"
#include "os/peek.hpp"

namespace hf::density {
namespace {

using Sample = std::array<std::uint64_t, 32>;
static_assert(data_samples * sizeof(Sample) <= min_page_bytes);

// One in each equal part, and off the round offsets, which are what a sparse writer hits.
std::uintptr_t place_of_sample(Span span, std::size_t number) noexcept {
  const std::size_t part = span.size() / data_samples;
  return span.start + round_down(number * part + (part - sizeof(Sample)) * (number * 37 % 61 + 20) / 97, 8);
}

// Through the kernel, since the program may have made part of its block unreadable.
std::size_t samples_unlike(Span span, std::uint64_t word) noexcept {
  if (!may_probe()) return 0;
  std::array<Sample, data_samples> copies;  // Filled on success.
  std::array<iovec, data_samples> places{};
  std::size_t count = 0;
  std::uintptr_t touched_granule = 0;
  for (std::size_t i = 0; i < data_samples; ++i) {
    const std::uintptr_t place = place_of_sample(span, i), granule = round_down(place, huge_page_bytes);
    // Reading an untouched granule would map the shared zero page, and older kernels then give its writer normal ones.
    if (word == 0 && granule != touched_granule && !kernel.is_resident(to_pointer(round_down(place, page_bytes))))
      continue;
    touched_granule = granule;
    places[count++] = {to_pointer(place), sizeof(Sample)};
  }
  if (count == 0) return 0;
  const std::size_t bytes = os::read_memory({places.data(), count}, copies.data());
  Sample untouched{};
  untouched.fill(word);
  const std::span read(copies.data(), bytes / sizeof(Sample));
  return read.size() - static_cast<std::size_t>(std::ranges::count(read, untouched));
}

std::size_t resident_bytes(const void* start, std::size_t length) noexcept {
  return may_probe() ? os::resident_bytes(Span::of(start, length)) : 0;
}

}  // namespace

constinit const Probe kernel = {resident_bytes, samples_unlike};

void write_canaries(Span span) noexcept {
  for (std::size_t i = 0; i < data_samples; ++i)
    static_cast<Sample*>(to_pointer(place_of_sample(span, i)))->fill(canary);
}

bool Probe::is_resident(const void* page) const noexcept { return resident_bytes(page, page_bytes) != 0; }

bool Probe::is_dense(const void* start, std::size_t length, Contents contents) const noexcept {
  // A long range is judged by parts of it. The end comes first, where a sparse one is most often found out.
  constexpr std::size_t parts = 16;
  const std::size_t stride = std::max(huge_page_bytes, round_down(length / parts, huge_page_bytes));
  const std::size_t count = (length + stride - 1) / stride;
  const std::size_t allowed_gap_bytes = std::min(length, count * huge_page_bytes) / 10;
  std::size_t gap_bytes = 0;
  for (std::size_t i = count; i-- > 0;) {
    const std::size_t bytes = std::min(huge_page_bytes, length - i * stride);
    gap_bytes += bytes - resident_bytes(static_cast<const char*>(start) + i * stride, bytes);
    if (gap_bytes > allowed_gap_bytes) return false;
  }
  return contents == Contents::unknown || samples_unlike(Span::of(start, length), 0) >= data_samples / 2;
}

bool Probe::shows_data(const void* start, std::size_t length, std::uint64_t was) const noexcept {
  return length >= min_page_bytes && samples_unlike(Span::of(start, length), was) >= data_samples / 8 * 7;
}

}  // namespace hf::density
