// Traces that begin while the process runs: at the command's request, or by the C interface.
#pragma once

#include "core/remote.hpp"

namespace hf::late_trace {

extern constinit RemoteControl remote;

// At the end of start-up.
void start() noexcept;

void answer() noexcept;

// In malloc's slow path.
inline void answer_if_asked() noexcept {
  if (remote.has_news.load(std::memory_order_relaxed) != 0) [[unlikely]]
    answer();
}

// Each returns a status of the C interface.
int begin_for_program(const char* folder) noexcept;
int end_for_program() noexcept;

// Chooses malloc's path by whether there is a trace, and whether small blocks are counted.
void reopen_fast_path() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::late_trace
