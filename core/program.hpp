// The program that a process runs, as sections of a settings file and rules name it.
#pragma once

#include <string_view>

#include "core/text.hpp"

namespace hf {

// A pattern with a '/' is for the whole path, and any other for the file's name.
inline bool path_matches(std::string_view pattern, std::string_view path) noexcept {
  return glob_matches(pattern, pattern.find('/') == std::string_view::npos ? base_name(path) : path);
}

struct Program {
  std::string_view real_path;     // Of the executable, with links followed.
  std::string_view started_path;  // What exec was given: maybe a link, or a script.

  bool is_named(std::string_view pattern) const noexcept {
    return (!real_path.empty() && path_matches(pattern, real_path)) ||
           (!started_path.empty() && path_matches(pattern, started_path));
  }
};

}  // namespace hf
