// What surrounds the writing of each event.
#pragma once

#include <atomic>

#include "runtime/locks.hpp"
#include "trace/settings.hpp"
#include "trace/thread_buffer.hpp"
#include "trace/watch.hpp"

namespace hf::trace {

// A signal handler may allocate, map or exit in the middle of an event.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local bool is_recording = false;

// The threads that are in an event of a late trace. It can be followed by another only once they have left.
inline constinit std::atomic<bool> may_end = false;
alignas(64) inline constinit std::atomic<int> threads_in_events = 0;

template <class Work>
[[gnu::always_inline]] inline void alone(Work work) noexcept {
  if (is_recording) return;
  // An event may compress and write a buffer, which no other thread should have to wait for.
  HF_ASSERT(locks::holds_none_from(first_inner_lock));
  is_recording = true;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool is_counted = may_end.load(std::memory_order_relaxed);
  if (is_counted) ++threads_in_events;
  if (is_on) work();
  if (is_counted) --threads_in_events;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  is_recording = false;
}

enum class Time { rough, exact };

// Inside alone().
template <class Put>
[[gnu::always_inline]] inline void put_event(Time time, Put put) noexcept {
  const ThreadBuffer::Turn turn;
  ThreadBuffer* buffer = ThreadBuffer::own();
  if (buffer != nullptr && (time == Time::exact || buffer->is_late())) [[unlikely]]
    buffer = watch::tick(*buffer);
  if (buffer == nullptr) return;
  put(*buffer);
  buffer->commit();
}

}  // namespace hf::trace
