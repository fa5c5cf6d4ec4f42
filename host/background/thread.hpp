// The background thread of the auto policy. It follows fills, gives idle memory back, watches what the cgroup has to
// spare, and joins huge pages again after a fork.
#pragma once

#include <optional>
#include <string_view>

namespace hf::background {

// In a forked child, which has no background thread: the first at once, and the second when all else is ready.
void reset() noexcept;
void start_in_child() noexcept;

bool is_running() noexcept;

// Not where a library watches for pages to leave: the background thread has to go past libc, so that library would not
// see them go.
bool gives_memory_back() noexcept;

// Starts it if it is not running. False where there can be none, for now or for good.
bool keep_running() noexcept;

// The same, and has it look at once.
void wake() noexcept;

// Has it look at once, if it is running.
void nudge() noexcept;

// In the parent. A program with one thread may count its threads next, as Python does to warn of a fork among threads.
// So the background thread then stays away until it is needed for something new, or the program waits for a child.
void note_fork() noexcept;
void note_wait() noexcept;
bool is_away_after_fork() noexcept;

// Stops all our threads before a change of IDs or namespace. The background thread starts again when it is next needed,
// or at once if the change has failed.
class MakeWay {
 public:
  MakeWay() noexcept;
  void note_result(bool has_failed) const noexcept;

 private:
  bool was_running_;
};

// For a call that fails with a negative result.
template <class Call>
auto make_way_for(Call call) {
  const MakeWay way;
  const auto result = call();
  way.note_result(result < 0);
  return result;
}

// For the summary.
std::optional<std::string_view> shortcoming() noexcept;

}  // namespace hf::background
