// Paths in which ~ and letters after % stand for something about the process.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/launcher.hpp"
#include "core/text.hpp"

namespace hf {

struct Identity {
  std::uint64_t pid = 0;
  std::string_view hostname;
  std::uint64_t rank = 0, ranks = 0;
  BatchJob job{};
  std::string_view home{}, folder{};  // Where ~/ and a relative path start.
};

// If the path starts with ~/ or $HOME/, writes the home folder. Returns the rest.
std::string_view take_home(std::string_view path, std::string_view home, Writer& out) noexcept;

// With those above it. Returns the error that stopped it, or 0.
int make_folders(char* path) noexcept;

// Adds "PROGRAM-HOST-PID-" to a folder's path.
void add_own_name(std::string_view program, const Identity& identity, Writer& folder) noexcept;

// Makes the folder first. The caller finds a number that is still free.
int begin_own_file(std::string_view program, const Identity& identity, Writer& folder) noexcept;

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept;

bool has_field(std::string_view pattern, char letter) noexcept;

// Nobody could have made a folder that is named after the job, so for a path with fields we do.
inline bool has_fields(std::string_view pattern) noexcept { return pattern.find('%') != std::string_view::npos; }

}  // namespace hf
