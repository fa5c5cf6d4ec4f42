// System calls that are safe inside malloc: they allocate nothing, keep errno and are no cancellation points.
#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace hf::os {

class SavedErrno {
 public:
  SavedErrno() noexcept = default;
  SavedErrno(const SavedErrno&) = delete;
  SavedErrno& operator=(const SavedErrno&) = delete;
  ~SavedErrno() { errno = value_; }

 private:
  int value_ = errno;
};

// The result, or minus the error. Another preloaded library may wrap libc's functions, and allocate in them.
template <class... Arguments>
long call(long number, Arguments... arguments) noexcept {
  const SavedErrno saved;
  const long result = syscall(number, arguments...);
  return result == -1 ? -errno : result;
}

// Usable before any constructor has run and after every destructor.
class Mutex {
 public:
  void lock() noexcept { pthread_mutex_lock(&mutex_); }
  void unlock() noexcept { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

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

std::chrono::nanoseconds monotonic_time() noexcept;

// Anonymous private memory; null on failure.
void* map(std::size_t length, int protection, int extra_flags = 0) noexcept;
void* map_aligned(std::size_t length, std::size_t alignment, int protection, int extra_flags = 0) noexcept;

// Zeroed memory for our own tables, of which only the touched 4 KiB pages become resident.
void* map_table(std::size_t length) noexcept;

bool is_mapped(void* address, std::size_t length) noexcept;
bool is_readable(std::uintptr_t address) noexcept;
bool has_locked_pages(void* address, std::size_t length) noexcept;

// These go through libc, where MPI libraries watch for pages that leave their registration caches.
int unmap(void* address, std::size_t length) noexcept;
int advise(void* address, std::size_t length, int advice) noexcept;
int protect(void* address, std::size_t length, int protection) noexcept;
int resize_in_place(void* address, std::size_t length, std::size_t new_length) noexcept;
int move_pages(void* address, std::size_t length, void* target, std::size_t new_length) noexcept;

}  // namespace hf::os
