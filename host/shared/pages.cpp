#include "host/shared/pages.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "host/density/budget.hpp"
#include "host/density/probe.hpp"
#include "host/density/speculation.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/mutex.hpp"
#include "os/numa.hpp"
#include "os/remembered.hpp"
#include "runtime/marks.hpp"

namespace hf::shared::pages {
namespace {

using namespace density;
using Time = std::chrono::nanoseconds;

struct Guess {
  std::uint32_t number = 0;  // Of the granule, or 0 for none.
  Source source{};
  probe::Points unused = 0;
  bool is_downwards : 1 = false, is_made : 1 = false;
  std::uint8_t spare : 6 = 0;

  std::uintptr_t granule() const noexcept { return std::uintptr_t{number} * huge_page_bytes; }
};

constinit std::array<std::atomic<Guess>, tuning::longest_lead_bytes / huge_page_bytes> guesses{};
constinit std::atomic<std::size_t> guess_count = 0, wasted_bytes = 0;
constinit std::atomic<Time> rests_until{}, rest_length{}, last_guess{};

bool has_guesses() noexcept { return guess_count != 0; }

// The kernel compacts memory for a collapse, however long that takes, which a thread of the program's must not wait for
// again soon. Only EAGAIN is about these pages alone.
bool collapse(Span granules) noexcept {
  const Time cpu_time = os::cpu_time_of_thread();
  const int error = os::advise(granules.data(), granules.size(), os::advice_collapse);
  const auto count = static_cast<Time::rep>(granules.size() / huge_page_bytes);
  const bool was_slow = !os::is_bare_thread && os::cpu_time_of_thread() - cpu_time > count * tuning::longest_collapse;
  if (was_slow || (error != 0 && error != EAGAIN)) {
    rest_length = std::clamp(2 * rest_length.load(), tuning::stale_advice_age, tuning::longest_rest);
    rests_until = os::monotonic_time() + rest_length.load();
  } else {
    rest_length = rest_length.load() / 2;
  }
  return error == 0;
}

// The kernel wants one page to be there. The last one also shows that the file does not end sooner.
bool seed(Span granule) noexcept {
  return (marks::in(granule)&marks::programs_normal) == 0 &&
         os::advise(to_pointer(granule.end - page_bytes), page_bytes, os::advice_populate_read) == 0;
}

// Each call has every CPU drain its lists of pages, so it takes several granules. The first shows what one costs.
template <class Prepare>
std::size_t collapse_empty(Span granules, Step step, Prepare prepare) noexcept {
  std::size_t done = 0;
  for (bool has_more = true; has_more && done < granules.size() && may_collapse();) {
    const std::size_t most =
        std::min(done == 0 ? huge_page_bytes : tuning::granules_earned * huge_page_bytes, granules.size() - done);
    const auto part = [&](std::size_t from, std::size_t to) {
      return step == up ? Span{granules.start + from, granules.start + to}
                        : Span{granules.end - to, granules.end - from};
    };
    std::size_t ready = 0;
    while (ready < most && (has_more = prepare(part(done + ready, done + ready + huge_page_bytes))))
      ready += huge_page_bytes;
    if (ready == 0 || !collapse(part(done, done + ready))) break;
    done += ready;
  }
  return done;
}

bool change(std::atomic<Guess>& slot, Guess before, Guess after) noexcept {
  if (after.unused == 0) after = {};
  if (!slot.compare_exchange_strong(before, after)) return false;
  budget::charge_shared(probe::bytes_of(after.unused) - probe::bytes_of(before.unused));
  guess_count += std::size_t{after.number != 0} - std::size_t{before.number != 0};
  return true;
}

// Returns how many bytes have come into use. Reading a hole would fill it, and one needs no charge.
std::size_t check(std::atomic<Guess>& slot) noexcept {
  const Guess before = slot;
  if (!before.is_made) return 0;
  const probe::Layout layout{before.granule(), static_cast<std::uint16_t>(before.number)};
  const probe::Points resident = probe::resident(layout, before.unused), written = probe::written(layout, resident, 0);
  Guess after = before;
  after.unused = resident & ~written;
  return after.unused != before.unused && change(slot, before, after) ? probe::bytes_of(written) : 0;
}

// A huge page goes to the node that has most of its pages.
bool is_on_one_node(Span granule) noexcept {
  std::array<std::uint64_t, 64> bytes{};
  numa::measure(granule, bytes);
  return std::ranges::max(bytes) == granule.size();
}

}  // namespace

bool are_possible() noexcept {
  static constinit Remembered can_collapse;
  return probe::is_allowed() && machine::thp_enabled() && !machine::is_tight() &&
         can_collapse.get([]() -> std::size_t { return machine::can_collapse() ? 1 : 0; }) != 0;
}

bool may_collapse() noexcept { return are_possible() && os::monotonic_time() >= rests_until.load(); }

// Nothing says yet on which node the pages belong.
void fill(Span granules) noexcept {
  if (!numa::has_several_nodes() || (!numa::is_spread() && numa::is_unrestricted())) collapse_empty(granules, up, seed);
}

void collapse_full(std::uintptr_t start) noexcept {
  const Span granule = granule_at(start);
  if (probe::resident_bytes(granule) != granule.size()) return;
  decided.add(start);
  if ((marks::in(granule)&marks::programs_normal) == 0 && (!numa::has_several_nodes() || is_on_one_node(granule)))
    collapse(granule);
}

std::size_t guess(Span granules, Source source, Step step) noexcept {
  if (budget::is_resting() || (numa::has_several_nodes() && (numa::is_spread() || !numa::is_unrestricted()))) return 0;
  const std::size_t bytes = collapse_empty(granules, step, [&](Span granule) {
    // A program may have written a header.
    if (wasted_bytes > budget::size_bytes() / 2 || granule.start / huge_page_bytes > UINT32_MAX ||
        probe::resident_bytes(granule) > huge_page_bytes / tuning::missing_divisor ||
        speculation::irrevocable_bytes(huge_page_bytes) != huge_page_bytes) {
      return false;
    }
    const Guess made{static_cast<std::uint32_t>(granule.start / huge_page_bytes), source, probe::all_points,
                     step == down};
    return std::ranges::any_of(guesses,
                               [&](auto& slot) { return slot.load().number == 0 && change(slot, {}, made); }) &&
           seed(granule);
  });
  if (bytes != 0) last_guess = os::monotonic_time();
  // A call that has failed may have succeeded in part, which the next check finds out.
  for (std::atomic<Guess>& slot : guesses) {
    const Guess before = slot;
    Guess after = before;
    after.is_made = true;
    if (before.is_made || !granules.contains(before.granule()) || !change(slot, before, after)) continue;
    if ((step == up ? before.granule() - granules.start : granules.end - huge_page_bytes - before.granule()) < bytes) {
      decided.add(before.granule());
    }
  }
  return bytes;
}

void check_guesses(void (*visit)(const Use&, void*) noexcept, void* context) noexcept {
  for (std::atomic<Guess>& slot : guesses) {
    const Guess guess = slot;
    if (const std::size_t bytes = check(slot); bytes != 0) {
      predictor::note_dense(guess.source, bytes);
      visit({guess.granule(), guess.is_downwards ? down : up, bytes}, context);
    }
  }
}

bool is_in_a_fill(Time now) noexcept { return has_guesses() && now - last_guess.load() < tuning::fill_life; }

void check_guesses_in(Span span) noexcept {
  for (std::atomic<Guess>& slot : has_guesses() ? guesses : std::span<std::atomic<Guess>>()) {
    if (span.contains(slot.load().granule())) check(slot);
  }
}

std::size_t settle(Span span) noexcept {
  std::size_t unused = 0;
  for (std::atomic<Guess>& slot : has_guesses() ? guesses : std::span<std::atomic<Guess>>()) {
    if (!span.contains(slot.load().granule())) continue;
    if (const Guess left = slot; left.number != 0 && change(slot, left, {})) unused += probe::bytes_of(left.unused);
  }
  decided.for_each_in(span, [](std::uintptr_t granule) { decided.remove(granule); });
  wasted_bytes += unused;
  budget::charge_shared(unused);
  return unused;
}

void note_dense(std::size_t bytes) noexcept {
  std::size_t before = wasted_bytes;
  const std::size_t paid = std::min(before, bytes / tuning::peak_divisor);
  if (wasted_bytes.compare_exchange_strong(before, before - paid)) budget::charge_shared(0 - paid);
}

// They stay on the parent's account.
void restart_in_child() noexcept {
  for (std::atomic<Guess>& slot : has_guesses() ? guesses : std::span<std::atomic<Guess>>()) slot = Guess{};
  guess_count = wasted_bytes = 0;
}

}  // namespace hf::shared::pages
