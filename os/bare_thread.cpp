#include "os/bare_thread.hpp"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>

#include "core/size.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"

namespace hf::os::bare_thread {
namespace {

constexpr std::size_t stack_bytes = 64 * KiB;

// More than all of this library's thread-local variables take.
constexpr std::size_t own_variables_bytes = 16 * KiB;

// The stack, room on both sides of the thread pointer for the variables and libc's record, and a page for the mark.
constinit char* memory = nullptr;

// The kernel clears it when it has done with that memory.
constinit std::atomic<pid_t> thread_id = 0;

int enter(void* run) noexcept {
  is_bare_thread = true;
  reinterpret_cast<void (*)() noexcept>(run)();
  has_bare_thread = false;
  return 0;
}

std::size_t variables_bytes() noexcept {
  const auto distance = [](const void* variable) {
    return static_cast<std::size_t>(std::abs(static_cast<const char*>(variable) - arch::thread_pointer()));
  };
  return round_up(std::max(distance(&is_bare_thread), distance(&errno)) + own_variables_bytes, page_bytes);
}

}  // namespace

bool start(void (*run)() noexcept) noexcept {
  while (const pid_t last = thread_id) call(SYS_futex, &thread_id, FUTEX_WAIT, last, nullptr);
  const std::size_t below_bytes = stack_bytes + variables_bytes();
  const std::size_t mark_offset = below_bytes + variables_bytes();
  if (memory == nullptr) memory = static_cast<char*>(map_table(mark_offset + page_bytes));
  if (memory == nullptr) return false;
  arch::set_up_thread_pointer(memory + below_bytes);
  advise(memory + mark_offset, page_bytes, MADV_WIPEONFORK);
  bare_thread_mark = memory + mark_offset;
  *bare_thread_mark = 1;

  // Those that sandboxes and emulators know from pthread_create.
  constexpr int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM | CLONE_SIGHAND | CLONE_THREAD |
                        CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  const SavedErrno saved;
  std::uint64_t blocked = UINT64_MAX;
  call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, &blocked, sizeof blocked);
  has_bare_thread = true;
  const bool has_started = clone(enter, memory + stack_bytes, flags, reinterpret_cast<void*>(run), &thread_id,
                                 memory + below_bytes, &thread_id) > 0;
  if (!has_started) has_bare_thread = false;
  call(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, nullptr, sizeof blocked);
  return has_started;
}

void forget_in_child() noexcept {
  thread_id = 0;
  has_bare_thread = false;
}

}  // namespace hf::os::bare_thread
