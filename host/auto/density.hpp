// How much of a range the program has filled.
#pragma once

#include <cstddef>

namespace hf::density {

// calloc's pages are also present once they have only been read, and then cost no memory.
enum class Contents : bool { unknown, zeros };

// systemd's usual filter for services kills a process that calls mincore. Set at start-up.
inline constinit bool avoids_mincore = false;

inline constexpr std::size_t data_samples = 8;

// Two questions about memory, and what follows from the answers.
struct Probe {
  std::size_t (*resident_bytes)(const void* start, std::size_t length) noexcept;

  // Of `data_samples` pages spread over a range, how many begin with something other than zeros.
  std::size_t (*samples_with_data)(const void* start, std::size_t length) noexcept;

  bool is_resident(const void* page) const noexcept;

  // Whether three quarters of the pages have been written. For normal pages, since a huge one is present as a whole.
  bool is_dense(const void* start, std::size_t length, Contents contents) const noexcept;

  // The same for pages of any size that the kernel gave as zeros. It cannot see zeros that the program wrote, so false
  // proves nothing.
  bool shows_data(const void* start, std::size_t length) const noexcept;
};

extern const Probe kernel;

}  // namespace hf::density
