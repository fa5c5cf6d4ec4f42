// HUGEFIRST_LIVE: showing the counters to `hugefirst top`.
#pragma once

namespace hf::live {

void start() noexcept;

// The parent goes on counting in the shared page, so the child starts from a copy that was taken before.
void prepare_fork() noexcept;
void restart_in_child() noexcept;

}  // namespace hf::live
