// The thread of the auto policy. It follows fills, and gives the page pool back once the program has stopped using it.
#pragma once

namespace hf::helper {

// At start-up, and in a forked child, which has no helper.
void reset() noexcept;

// Starts it if it is not running.
void keep_running() noexcept;

// The same, and has it look at once.
void wake() noexcept;

}  // namespace hf::helper
