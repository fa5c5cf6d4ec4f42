// How much of a range the program has filled. Opens no file: on the helper thread that could take a descriptor's
// number from under the program.
#pragma once

#include <cstddef>

namespace hf::density {

// calloc's pages are also present once they have only been read, and then cost no memory.
enum class Contents : bool { unknown, zeros };

std::size_t resident_bytes(const void* start, std::size_t length) noexcept;

// Whether three quarters of the pages have been written.
bool is_dense(const void* start, std::size_t length, Contents contents) noexcept;

}  // namespace hf::density
