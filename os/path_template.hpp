// Paths in which %p, %h and %r stand for the process, the host and the rank.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/text.hpp"

namespace hf {

struct Identity {
  std::uint64_t pid = 0;
  std::string_view hostname;
  std::uint64_t rank = 0;
};

// Makes the folder, and adds "PROGRAM-HOST-PID-" to its path. The caller finds a number that is still free.
void begin_own_file(std::string_view program, const Identity& identity, Writer& folder) noexcept;

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept;

bool has_field(std::string_view pattern, char letter) noexcept;

}  // namespace hf
