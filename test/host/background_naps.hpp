// Waiting for the background thread of the auto policy, without a clock.
#pragma once

#include <sched.h>

#include <climits>
#include <optional>

#include "test/harness/kernel.hpp"
#include "test/harness/scenario.hpp"

namespace test {

// How often the background thread has gone to sleep, by the kernel's word; nothing if there is none.
inline std::optional<long> helper_naps() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (read_file(task.path() / "comm") != "hugefirst\n" && thread_count() > 2) continue;
    if (task.path().filename() == std::to_string(getpid())) continue;
    const Words parts = split(read_file(task.path() / "status"), "\nvoluntary_ctxt_switches:");
    if (parts.size() == 2) return std::stol(parts[1]);
  }
  return std::nullopt;
}

// It naps when it has nothing left to do. Of two naps from now, the second follows a look that began after this call.
inline void let_the_background_look() {
  const std::optional<long> before = helper_naps();
  while (before && helper_naps().value_or(LONG_MAX) < *before + 2) sched_yield();
}

// For what it does only every few seconds. It has about twenty.
template <class Holds>
bool background_sees_to_it(Holds holds) {
  for (int i = 0; i < 100 && !holds(); ++i) let_the_background_look();
  return holds();
}

}  // namespace test
