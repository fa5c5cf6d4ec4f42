// Opening files without taking a descriptor number from the program.
//
// The kernel gives out the lowest free number, and programs count on that: one thread closes its standard input and
// opens the next, while another is in malloc. So in a program with several threads, our files are opened by a thread
// of ours that has its own table of descriptors.
#pragma once

#include <type_traits>

#include "core/text.hpp"
#include "os/file.hpp"

namespace hf::os {

void run_with_own_descriptors(void (*run)(void*) noexcept, void* work) noexcept;

// Returns what `work` does. That has to close what it opens. It may run on another thread, so it must take no lock,
// and use no thread-local variable and none of the program's descriptors, standard error included.
template <class Work>
auto with_own_descriptors(Work work) noexcept {
  if constexpr (std::is_void_v<decltype(work())>) {
    run_with_own_descriptors([](void* own) noexcept { (*static_cast<Work*>(own))(); }, &work);
  } else {
    decltype(work()) result{};
    with_own_descriptors([&] { result = work(); });
    return result;
  }
}

// The start of a small file; empty if it cannot be read.
inline std::string_view read_file_aside(const char* path, std::span<char> buffer) noexcept {
  return with_own_descriptors([&] { return read_file(path, buffer); });
}

// In a forked child.
void forget_file_threads() noexcept;

// For the last words of a process: its own streams may be where they go, and it will open nothing after them.
class [[nodiscard]] ProgramsDescriptors {
 public:
  ProgramsDescriptors() noexcept;
  ProgramsDescriptors(const ProgramsDescriptors&) = delete;
  ProgramsDescriptors& operator=(const ProgramsDescriptors&) = delete;
  ~ProgramsDescriptors();

 private:
  bool was_allowed_;
};

}  // namespace hf::os
