// Files, for code that runs inside malloc.
#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>

#include "os/syscall.hpp"

namespace hf::os {

// An open file. An error is an errno value, and 0 for none.
class File {
 public:
  File(const char* path, int flags, mode_t mode = 0) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int error() const noexcept { return descriptor_ < 0 ? -descriptor_ : 0; }
  int descriptor() const noexcept { return descriptor_; }

 private:
  int descriptor_;
};

// The start of a file; empty if it cannot be read.
std::string_view read_file(const char* path, std::span<char> buffer) noexcept;

// Writes all of the text, and raises no SIGPIPE or SIGXFSZ.
int write_all(int descriptor, std::string_view text) noexcept;
int write_all(int descriptor, std::span<const std::string_view> parts) noexcept;

}  // namespace hf::os
