#include "host/mappings/loans.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "host/auto/density.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/peek.hpp"
#include "runtime/marks.hpp"

namespace hf::mappings::loans {
namespace {

constexpr std::size_t first_budget_bytes = 20 * MiB;

// Advice divides the kernel's mappings, of which a process may have only 65,530.
constexpr std::size_t max_ranges = 8000;

// Loans that were resident when the program advised against huge pages. They are spent, but no longer marked.
constinit std::size_t written_off_bytes = 0;

constinit std::atomic<bool> is_short = false;

std::size_t budget_bytes() noexcept {
  return first_budget_bytes + (ranges.bytes(State::filled) + ranges.bytes(State::dense)) / 12;
}

std::size_t available_bytes() noexcept {
  written_off_bytes = std::min(written_off_bytes, ranges.bytes(State::own_normal));
  return saturating_minus(budget_bytes(), ranges.bytes(State::lent) + written_off_bytes);
}

// One fill leaves a part to the others.
std::size_t window_granules() noexcept { return std::min<std::size_t>(budget_bytes() / huge_page_bytes * 2 / 3, 64); }

}  // namespace

bool would_advice_help() noexcept {
  return density::may_probe() && !machine::is_tight() && machine::thp_needs_advice();
}

bool is_worthwhile() noexcept { return ranges.count() < max_ranges && would_advice_help(); }

void advise(Span span, int advice) noexcept {
  marks::set(span, marks::our_advice);
  os::advise(span.data(), span.size(), advice);
}

bool can_afford(std::size_t bytes) noexcept {
  if (bytes > available_bytes()) is_short = true;
  return bytes <= available_bytes();
}

void write_off(Span span) noexcept {
  if (density::may_probe()) written_off_bytes += density::kernel.resident_bytes(span.data(), span.size());
}

void set_state(Span span, State state) noexcept {
  ranges.for_each(span, [&](Range range) {
    if (is_advised(state) != is_advised(range.state)) {
      advise(range.span, is_advised(state) ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
      range.is_divided = true;
    }
    range.state = state;
    if (state == State::lent) range.lent_at = os::monotonic_time();
    ranges.put(range);
  });
}

void lend_from(std::uintptr_t edge, Direction direction) noexcept {
  const std::size_t window = window_granules();
  Span run;
  const auto lend_run = [&] { set_state(std::exchange(run, {}), State::lent); };
  for (std::size_t i = 0; i < window; ++i) {
    const std::uintptr_t start =
        direction == Direction::up ? edge + i * huge_page_bytes : edge - (i + 1) * huge_page_bytes;
    const Span granule = {start, start + huge_page_bytes};
    const std::optional<Range> range = ranges.holding(granule);
    if (!range || range->state > State::lent || range->protection == PROT_READ) break;
    if (range->state == State::lent || density::kernel.resident_bytes(granule.data(), huge_page_bytes) != 0) {
      lend_run();
    } else if (!can_afford(run.size() + huge_page_bytes)) {
      break;
    } else {
      run = run.empty() ? granule : Span{std::min(run.start, start), std::max(run.end, granule.end)};
    }
  }
  lend_run();
}

bool has_run_short() noexcept { return is_short.exchange(false); }

void call_in(Span span) noexcept {
  for (const std::uintptr_t beside : {span.start - page_bytes, span.end}) {
    const std::optional<Range> range = ranges.holding({beside, beside + page_bytes});
    if (range && (range->state == State::filled || range->state == State::dense) &&
        available_bytes() >= huge_page_bytes)
      return;
  }
  set_state(span, State::plain);
  // The program may have got there first, and its huge page must not be taken for a fill.
  if (density::kernel.resident_bytes(span.data(), span.size()) != 0) set_state(span, State::lent);
}

bool holds_data(Span span) noexcept {
  constexpr std::size_t max_samples = 8;
  // Static, since the caller's stack may be small.
  static constinit std::array<std::array<std::uint64_t, min_page_bytes / 8>, max_samples> copies{};
  const std::size_t resident = density::kernel.resident_bytes(span.data(), span.size());
  if (span.empty() || resident < span.size() - span.size() / 10) return false;

  const std::size_t pages = span.size() / page_bytes, samples = std::min(pages, max_samples), part = pages / samples;
  std::array<iovec, max_samples> places{};
  std::size_t count = 0;
  for (std::size_t i = 0; i < samples; ++i) {
    // Each at another offset in its part, so that no stride hits them all.
    char* const page = span.data() + (i * part + (i * 37 + 11) % part) * page_bytes;
    // Reading an absent page would wake a program that serves its own faults.
    if (resident == span.size() || density::kernel.is_resident(page)) places[count++] = {page, min_page_bytes};
  }
  const auto bytes = static_cast<long>(os::read_memory({places.data(), count}, copies.data()));
  const auto written = std::count_if(
      copies.begin(), copies.begin() + bytes / long{min_page_bytes},
      [](const auto& page) { return std::ranges::any_of(page, [](std::uint64_t word) { return word != 0; }); });
  return static_cast<std::size_t>(written) >= samples - samples / 8;
}

}  // namespace hf::mappings::loans
