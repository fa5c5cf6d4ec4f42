// Files, for code that runs inside malloc.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <dirent.h>
#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "core/text.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// Set once the library has started. From then on a file is opened only through os/descriptors.hpp, which says why.
inline constinit bool descriptors_are_the_programs = false;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool has_own_descriptors = false;

inline bool may_open_files() noexcept { return !descriptors_are_the_programs || has_own_descriptors; }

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

inline int error_in(long result) noexcept { return result < 0 ? static_cast<int>(-result) : 0; }

inline int file_status(const char* path, struct stat& status) noexcept {
  return error_in(call(SYS_newfstatat, AT_FDCWD, path, &status, 0));
}

// By the call that glibc makes since 2.33, which a filter is the likeliest to allow.
inline int file_status(int descriptor, struct stat& status) noexcept {
  return error_in(call(SYS_newfstatat, descriptor, "", &status, AT_EMPTY_PATH));
}

inline int make_folder(const char* path) noexcept { return error_in(call(SYS_mkdirat, AT_FDCWD, path, 0777)); }
inline int remove_file(const char* path) noexcept { return error_in(call(SYS_unlinkat, AT_FDCWD, path, 0)); }
inline int rename_file(const char* from, const char* to) noexcept {
  return error_in(call(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to));
}
inline int link_file(const char* from, const char* to) noexcept {
  return error_in(call(SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0));
}

// The start of a file; empty if it cannot be read.
std::string_view read_file(const char* path, std::span<char> buffer) noexcept;
std::string_view read_rest(const File& file, std::span<char> buffer) noexcept;

// Until `visit` returns false. A line that is longer than the buffer loses its start.
template <class Visit>
void for_each_line(const char* path, std::span<char> buffer, Visit visit) noexcept {
  const File file(path, O_RDONLY);
  std::size_t kept = 0;
  for (long got = 0; (got = call(SYS_read, file.descriptor(), buffer.data() + kept, buffer.size() - kept)) > 0;) {
    std::string_view rest(buffer.data(), kept + static_cast<std::size_t>(got));
    while (rest.find('\n') != std::string_view::npos) {
      if (!visit(take_until(rest, "\n"))) return;
    }
    kept = rest.size() % buffer.size();
    std::copy_n(rest.data(), kept, buffer.data());
  }
}

// Writes all of the text, and raises no SIGPIPE or SIGXFSZ.
int write_all(int descriptor, std::string_view text) noexcept;
int write_all(int descriptor, std::span<const std::string_view> parts) noexcept;

// Each name is followed by a NUL.
template <class Visit>
void for_each_name(const File& folder, Visit visit) {
  alignas(dirent64) std::array<char, 2048> entries;  // Filled on success.
  call(SYS_lseek, folder.descriptor(), 0L, SEEK_SET);
  for (long size = 0; (size = call(SYS_getdents64, folder.descriptor(), entries.data(), entries.size())) > 0;) {
    for (const char* at = entries.data(); at < entries.data() + size;
         at += reinterpret_cast<const dirent64*>(at)->d_reclen)
      visit(std::string_view(at + offsetof(dirent64, d_name)));
  }
}

}  // namespace hf::os
