// Keeps the trace's account of the process's resident memory. No thread of ours watches, so the events that come by
// take turns at it. A release is recorded before it happens, so a peak is seen before it ends.
#pragma once

#include "trace/thread_buffer.hpp"

namespace hf::trace::watch {

[[nodiscard]] bool start() noexcept;

// Brings the thread's clock up to date, and looks if that is due. Returns the buffer with room for an event, or null.
ThreadBuffer* tick(ThreadBuffer& buffer) noexcept;

// Is called with each look, by one thread at a time.
inline constinit std::atomic<void (*)() noexcept> follower = nullptr;

// The first is for a late trace, of which a test suite makes thousands.
void look_at_end() noexcept;
void look_at_exit() noexcept;

}  // namespace hf::trace::watch
