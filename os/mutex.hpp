// Our own, since glibc's stops using atomic instructions in a process where it knows of only one thread.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/libc.hpp"
#include "os/syscall.hpp"

namespace hf::os {

// While a thread runs that libc does not know of. See os/bare_thread.hpp.
inline constinit std::atomic<bool> has_bare_thread = false;
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_bare_thread = false;

// Once such a thread has started, a byte that is not zero, unless this process is a copy that was made without it.
inline constinit std::atomic<char*> bare_thread_mark = nullptr;

inline bool is_only_thread() noexcept {
  return libc::is_single_threaded() && !has_bare_thread.load(std::memory_order_acquire);
}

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

  void lock() noexcept {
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
    return libc::is_single_threaded() && has_bare_thread && *bare_thread_mark == 0;
  }

  [[gnu::noinline]] void wait() noexcept {
    if (has_lost_its_holder()) return;
    for (int spin = 0; spin < 100; ++spin) {
      arch::pause();
      if (state_.load(std::memory_order_relaxed) == State::unlocked && try_to_take()) return;
    }
    while (state_.exchange(State::awaited, std::memory_order_acquire) != State::unlocked)
      call(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, State::awaited, nullptr);
  }

  std::atomic<State> state_ = State::unlocked;
};

}  // namespace hf::os
