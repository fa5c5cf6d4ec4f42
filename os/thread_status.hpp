// What /proc says about a thread of this process. Only for our own threads, which may open files freely.
#pragma once

#include <cstdint>

namespace hf::os::thread_status {

struct Status {
  bool is_known = false;
  bool has_ended = false;
  bool has_signal = false;  // One that was sent to this very thread, and is pending.
  std::uint64_t threads = 0, descriptor_slots = 0;
  std::uint64_t bounds = 0;  // A hash of its IDs, groups and filters.
  std::uint64_t permitted = 0, effective = 0;

  // Whether it may do no more than the other.
  bool is_bound_as(const Status& other) const noexcept {
    return bounds == other.bounds && (permitted & ~other.permitted) == 0 && (effective & ~other.effective) == 0;
  }
};

Status of_this_thread() noexcept;
Status of_main_thread() noexcept;

// 0 while it runs.
int exit_status_of_main_thread() noexcept;

// Of the whole process.
long page_faults() noexcept;

}  // namespace hf::os::thread_status
