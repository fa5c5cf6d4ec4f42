// The thread of the auto policy. It follows fills, of mappings too, gives idle memory back, and mends huge pages after
// a fork.
#pragma once

#include <optional>
#include <string_view>

namespace hf::helper {

// At start-up, and in a forked child, which has no helper.
void reset() noexcept;

bool is_running() noexcept;

// Starts it if it is not running. False where there can be none, for now or for good.
enum class Call { allocation, release, mapping };
bool keep_running(Call call) noexcept;

// The same, and has it look at once.
void wake() noexcept;

// Has it look at once, if it is running.
void nudge() noexcept;

// In the parent.
void note_fork() noexcept;

// While one exists, the kernel does not count the helper among the process's threads.
class Pause {
 public:
  Pause() noexcept;
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause();
};

// For a program that confines itself: its filter would not bind a running thread, and may forbid a new one.
void retire() noexcept;

// For the summary.
std::optional<std::string_view> shortcoming() noexcept;

}  // namespace hf::helper
