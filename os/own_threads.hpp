// The library's threads on the host side, which a program must not be able to tell from none.
//
// libc does not know of them, so a program with one thread keeps its unlocked stdio and shared_ptr. Each has its own
// table of descriptors, takes no signal, and has thread-local variables that all start as zeros. Of libc it may call
// only what keeps no state, such as memcpy.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <span>

namespace hf::os {

// Starts as zeros, and is zeros again in the child of any fork.
class OwnThread {
 public:
  // A thread should call is_in_the_way() this often.
  static constexpr std::chrono::milliseconds longest_nap{100};

  // Of a thread that is not running; false if it is, or cannot start. It takes no lock.
  bool start(void (*run)(OwnThread&) noexcept) noexcept;
  bool is_running() const noexcept { return is_running_.load(std::memory_order_relaxed); }

  // Ends a nap, or the next one.
  void wake() noexcept;

  // Returns when the kernel no longer counts the thread. If that is held up by a lock or a file, it returns at once,
  // and the thread ends later.
  void stop() noexcept;

  // The rest is for the thread itself.
  std::uint32_t wakes() const noexcept { return wakes_; }
  void nap(std::uint32_t wakes_seen, std::chrono::nanoseconds length) noexcept;
  bool is_asked_to_end() const noexcept { return is_asked_to_end_; }

  // Whether it has to end because the program would notice it: someone has sent it a signal and may wait for the
  // answer, the program has dropped a privilege that the thread still has, or only our threads are left.
  bool is_in_the_way() noexcept;

  std::atomic<bool> is_held_up;

 private:
  static int enter(void* self) noexcept;
  bool clone_bare() noexcept;

  std::atomic<bool> is_running_, is_asked_to_end_, is_napping_;
  std::atomic<std::uint32_t> wakes_;
  std::atomic<std::uint32_t> starts_;  // A count, since it may end and start again before its first starter looks.
  std::atomic<pid_t> id_, last_id_;    // The kernel clears the first when the thread has done with its memory.
  std::atomic<std::chrono::nanoseconds> rests_until_;
  void (*run_)(OwnThread&) noexcept = nullptr;
  bool shares_descriptors_ = false;
};

namespace own_threads {

inline constexpr std::size_t max_file_threads = 4;

struct All {
  bool is_adopted = false;
  std::array<OwnThread, 1 + max_file_threads> threads;
};

// Until start-up, and in the command, this is one in which no thread can start.
extern constinit All* all;

inline OwnThread& background() noexcept { return all->threads[0]; }
inline std::span<OwnThread> for_files() noexcept { return std::span(all->threads).subspan(1); }

// At start-up, and in the child of a fork that runs handlers. The child of any other gets no threads.
void adopt_process() noexcept;

// Such a child runs in its parent's memory, and has none of its threads.
bool is_vfork_child() noexcept;

bool may_have_threads() noexcept;

// Before a call that the kernel refuses to a process with several threads, or that would leave ours out. Not
// in a vfork child.
void stop_all() noexcept;

// By the kernel's count, and without ours.
bool program_has_one_thread() noexcept;

}  // namespace own_threads
}  // namespace hf::os
