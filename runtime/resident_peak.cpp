#include "runtime/resident_peak.hpp"

#include <array>

#include "os/machine.hpp"
#include "runtime/own_record.hpp"

namespace hf::resident_peak {
namespace {

// Times are in microseconds.
constexpr std::uint64_t read_interval = 2000;

struct State {
  std::uint64_t read_at, reading_cost, measured_at, measuring_cost;
  machine::Footprint seen;
  HighestSample sample;
  bool is_unmeasurable;
};

constinit std::atomic<bool> is_busy = false;
constinit Follower own_follower = nullptr;
constinit State state{};
constinit std::array<char, 16 * KiB> status_buffer{};  // Not on the stack, which may be small.

std::uint64_t clock_now() noexcept { return static_cast<std::uint64_t>(os::monotonic_time().count() / 1000); }

void read_footprint() noexcept {
  const machine::Footprint now = machine::footprint(status_buffer);
  state.seen = {now.resident_bytes, std::max(now.peak_bytes, state.seen.peak_bytes), now.shared_bytes};
}

// The kernel walks all the page tables for this.
void measure_huge_pages() noexcept {
  const std::uint64_t begun = clock_now();
  const auto memory = machine::hides_huge_pages() ? std::nullopt : machine::measure_process();
  if (memory) state.sample.take(memory->resident_bytes, memory->huge_bytes);
  state.is_unmeasurable = !memory;
  auto& host = own_record.counts[Space::host];
  if (const std::size_t bytes = state.seen.shared_bytes; memory && bytes >= host[Counter::shared_bytes]) {
    host[Counter::shared_bytes] = std::max(bytes, memory->shared_huge_bytes);
    host[Counter::shared_huge_bytes] = memory->shared_huge_bytes;
  }
  own_record.sampled_resident_bytes = state.sample.resident_bytes;
  own_record.sampled_huge_bytes = state.sample.huge_bytes;
  state.measured_at = clock_now();
  state.measuring_cost = state.measured_at - begun;
}

// A new height gets a hundredth of the time, and an old one less. Before a fall, one that is higher by a quarter is
// measured whatever it costs.
bool is_worth_measuring(std::uint64_t now, bool is_falling) noexcept {
  const std::uint64_t bytes = state.seen.resident_bytes, known = state.sample.resident_bytes;
  if (bytes < 8 * MiB || state.is_unmeasurable || !state.sample.is_reached_by(bytes)) return false;
  if (is_falling && bytes > known + known / 4) return true;
  return now - state.measured_at >= state.measuring_cost * (bytes > known + known / 32 ? 100 : 2000);
}

}  // namespace

void start(Follower follower) noexcept {
  own_follower = follower;
  is_on = true;
}

void restart_in_child() noexcept {
  state = {0, 0, clock_now(), state.measuring_cost, {}, {}, false};
  is_busy = false;
}

void look(bool is_falling) noexcept {
  moved_bytes = 0;
  if (os::sandbox::is_confined() || is_busy.exchange(true, std::memory_order_acquire)) return;
  const std::uint64_t now = clock_now();
  if (now - state.read_at >= std::max(read_interval, 25 * state.reading_cost)) {
    read_footprint();
    state.read_at = now;
    // On a busy machine, the thread that reads the file may have had to wait for a CPU.
    state.reading_cost = std::min(clock_now() - now, read_interval);
  }
  if (is_worth_measuring(now, is_falling)) {
    if (state.read_at != now) read_footprint();
    measure_huge_pages();
  }
  if (is_on) own_follower(state.seen.peak_bytes, now);
  is_busy.store(false, std::memory_order_release);
}

ResidentPeak so_far() noexcept { return state.sample.at(state.seen.peak_bytes); }

ResidentPeak finish() noexcept {
  is_on = false;
  // Another thread is given a moment. It may also be this one, below a signal handler.
  const timespec moment{0, 1'000'000};
  for (int i = 0; i < 1000 && is_busy.exchange(true, std::memory_order_acquire); ++i)
    os::call(SYS_nanosleep, &moment, nullptr);
  read_footprint();
  if (state.sample.is_reached_by(state.seen.resident_bytes)) measure_huge_pages();
  return so_far();
}

}  // namespace hf::resident_peak
