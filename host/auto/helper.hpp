// The thread of the auto policy. It follows fills, and gives the page pool back once the program has stopped using it.
#pragma once

#include <optional>
#include <string_view>

namespace hf::helper {

// At start-up, and in a forked child, which has no helper.
void reset() noexcept;

// Starts it if it is not running. Never from free, which libc calls with the lock that starting a thread takes.
void keep_running() noexcept;

// The same, and has it look at once.
void wake() noexcept;

// Returns once the kernel no longer counts it among the process's threads. It starts again when it is next needed.
void stop() noexcept;

// For the summary.
std::optional<std::string_view> shortcoming() noexcept;

}  // namespace hf::helper
