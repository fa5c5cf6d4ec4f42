// Our own, since glibc's stops using atomic instructions in a process where it knows of only one thread.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/check.hpp"
#include "os/libc.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// While our background thread runs, which libc does not know of. See os/own_threads.hpp.
inline constinit std::atomic<bool> has_bare_thread = false;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_bare_thread = false;

// Points at false if this process is a copy that was made without that thread.
inline constinit const bool* has_same_threads = nullptr;

// Such a thread raises this while it waits for a mutex, whose holder may have been stopped.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local std::atomic<bool>* waiting_flag = nullptr;

// A libc in a namespace of dlmopen starts threads that ours does not know of either.
inline constinit std::atomic<bool> has_other_libc = false;

inline bool is_only_thread() noexcept {
  return libc::is_single_threaded() && !has_bare_thread.load(std::memory_order_acquire) &&
         !has_other_libc.load(std::memory_order_relaxed);
}

// Set, in a build with checks, while a thread follows one of the program's calls on memory.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool must_not_wait = false;

// At a fraction of the cost where nobody else can look.
template <class Value>
Value exchange(std::atomic<Value>& shared, Value value, std::memory_order order) noexcept {
  if (!is_only_thread()) return shared.exchange(value, order);
  const Value old = shared.load(std::memory_order_relaxed);
  shared.store(value, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return old;
}

// Counted from before a lock is taken until after it is dropped, so that a signal handler can rely on it.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local int held_mutexes = 0;

// Usable before any constructor has run and after every destructor. Zeros are an unlocked one.
class Mutex {
 public:
  bool try_lock() noexcept {
    count(1);
    if (try_to_take()) return true;
    count(-1);
    return false;
  }

  // For a caller that must not wait: it spins for about as long as a running holder takes.
  bool try_lock_briefly() noexcept {
    for (int spin = 0; spin < 1000; ++spin, arch::pause()) {
      if (state_.load(std::memory_order_relaxed) == State::unlocked && try_lock()) return true;
      if (is_only_thread() || has_lost_its_holder()) break;
    }
    return false;
  }

  void lock() noexcept {
    HF_ASSERT(!must_not_wait || (is_only_thread() && state_ == State::unlocked));
    count(1);
    if (!try_to_take()) [[unlikely]]
      wait();
  }

  void unlock() noexcept {
    if (exchange(state_, State::unlocked, std::memory_order_release) == State::awaited) [[unlikely]]
      call(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
    count(-1);
  }

 private:
  enum class State : std::uint32_t { unlocked, locked, awaited };

  static void count(int change) noexcept {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    held_mutexes += change;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  bool try_to_take() noexcept {
    State expected = State::unlocked;
    if (!is_only_thread()) return state_.compare_exchange_strong(expected, State::locked, std::memory_order_acquire);
    if (state_.load(std::memory_order_relaxed) != expected) return false;
    state_.store(State::locked, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return true;
  }

  // A program that believes it has one thread may fork with no handlers, by _Fork or clone, and go on allocating.
  static bool has_lost_its_holder() noexcept {
    return libc::is_single_threaded() && has_bare_thread && !*has_same_threads;
  }

  [[gnu::noinline]] void wait() noexcept {
    if (has_lost_its_holder()) return;
    for (int spin = 0; spin < 100; ++spin) {
      arch::pause();
      if (state_.load(std::memory_order_relaxed) == State::unlocked && try_to_take()) return;
    }
    if (waiting_flag != nullptr) *waiting_flag = true;
    while (state_.exchange(State::awaited, std::memory_order_acquire) != State::unlocked)
      call(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, State::awaited, nullptr);
    if (waiting_flag != nullptr) *waiting_flag = false;
  }

  std::atomic<State> state_ = State::unlocked;
};

}  // namespace hf::os
