#include "cli/tune/faults.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "cli/common/failure.hpp"
#include "core/size.hpp"

namespace hf::cli {

double seconds_per_fault() {
  // A child's peak starts from its parent's, so this takes little at a time.
  constexpr std::size_t length = MiB, times = 16;
  std::size_t faults = 0;
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t time = 0; time < times; ++time) {
    void* const pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    for (std::size_t at = 0; at < length; at += page_bytes, ++faults) static_cast<volatile char*>(pages)[at] = 1;
    munmap(pages, length);
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / static_cast<double>(faults);
}

double fault_percentage(const TimedRun& run, double fault_seconds) {
  // The kernel splits a process's time by sampling, in ticks of up to this length.
  constexpr double tick_seconds = 0.01;
  const double whole = std::max(run.seconds, run.user_seconds + run.system_seconds);
  return 100 * std::min({run.faults * fault_seconds, run.system_seconds + tick_seconds, whole}) / whole;
}

std::string faults_text(const TimedRun& run, double fault_seconds) {
  const double whole = std::max(run.seconds, run.user_seconds + run.system_seconds);
  const double share = fault_percentage(run, fault_seconds);
  const std::string facts =
      fmt::format("Without the preload it has {} page faults, and system time is {:.0f}% of the run.",
                  grouped(static_cast<std::uint64_t>(run.faults)), 100 * run.system_seconds / whole);
  const std::string share_text = share < 1 ? "under 1%" : fmt::format("about {:.0f}%", share);
  return fmt::format("{}\nFaults are {} of this run, so {}\n", facts, share_text,
                     share < hopeless_percentage
                         ? "no allocator will help, unless the time goes to malloc itself or to TLB misses."
                         : "huge pages and reuse could save up to that much.");
}

}  // namespace hf::cli
