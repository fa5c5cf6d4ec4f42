// How much of a range the program has filled.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/span.hpp"
#include "os/sandbox.hpp"

namespace hf::density {

// calloc's pages are also present once they have only been read, and then cost no memory.
enum class Contents : bool { unknown, zeros };

// Once it has registered pages with userfaultfd, a look at one could wait for its handler.
inline constinit std::atomic<bool> program_serves_faults = false;

// Otherwise the kernel is not asked, and nothing looks dense.
inline bool may_probe() noexcept {
  return !os::sandbox::is_confined() && !program_serves_faults.load(std::memory_order_relaxed);
}

inline constexpr std::size_t data_samples = 16;

// Where the pages are resident already, writing shows only as a change. So these are put at the sampled places first.
inline constexpr std::uint64_t canary = 0x7473726966656775;
void write_canaries(Span span) noexcept;

// Two questions about memory, and what follows from the answers.
struct Probe {
  std::size_t (*resident_bytes)(const void* start, std::size_t length) noexcept;

  // Of `data_samples` places spread over a page or more, how many hold something other than this word.
  std::size_t (*samples_unlike)(Span span, std::uint64_t word) noexcept;

  bool is_resident(const void* page) const noexcept;

  // Whether nine tenths of the pages have been written. For normal pages, since a huge one is present as a whole.
  bool is_dense(const void* start, std::size_t length, Contents contents) const noexcept;

  // The same for pages of any size that the kernel gave as zeros. It cannot see zeros that the program wrote, so false
  // proves nothing.
  bool shows_data(const void* start, std::size_t length, std::uint64_t was = 0) const noexcept;
};

extern const Probe kernel;

}  // namespace hf::density
