// Which file a process's statistics go to. The library writes it, and `hugefirst run` does for one that is killed.
#pragma once

#include <string_view>

#include "os/path_template.hpp"

namespace hf {

struct Author {
  std::string_view program;
  Identity identity;
  std::uint64_t start_ticks = 0;  // With the pid, this tells a process from a later one, and lasts through exec.
  bool is_forked = false;
};

// A partial record stands for a process until it exits, and for good if it never does.
enum class Stage { partial, last };

// Replaces a file's contents without emptying it first, since the writer may be killed at any moment.
int overwrite(int descriptor, std::string_view text) noexcept;

struct Written {
  int error = 0;
  bool has_given_way = false;  // To the file of another task of its array.
  bool is_file = true;         // Not a stream, nor left to another process.
};

// `path` is left naming the file, or what could not be written.
Written write_statistics(std::string_view pattern, const Author& author, Stage stage, std::string_view json,
                         Writer& path) noexcept;

}  // namespace hf
