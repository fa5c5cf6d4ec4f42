// How much of a range the program has filled.
#pragma once

#include <cstddef>

namespace hf::density {

// calloc's pages are also present once they have only been read, and then cost no memory.
enum class Contents : bool { unknown, zeros };

// systemd's usual filter for services kills a process that calls mincore. Set at start-up.
inline constinit bool avoids_mincore = false;

std::size_t resident_bytes(const void* start, std::size_t length) noexcept;

// Whether three quarters of the pages have been written.
bool is_dense(const void* start, std::size_t length, Contents contents) noexcept;

}  // namespace hf::density
