#include "host/density/charges.hpp"

#include <sys/mman.h>

#include "host/common/mapping_count.hpp"
#include "host/density/probe.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/marks.hpp"

namespace hf::density::charges {
namespace {

using probe::Points;
using State = Granule::Density;

constexpr std::uint8_t advised = 1, dense = 2, lazily_freed = 4, partly_freed = 8, touched = 16;

// The granules whose state is not all zeros. Looking at the others' would make the page map resident.
constinit GranuleSet known{};

// A thread may take a charge off before another has added it.
constinit std::atomic<std::ptrdiff_t> total_bytes = 0;

State& state_at(std::uintptr_t address) noexcept { return page_map::at(to_pointer(address)).density; }
State* find(std::uintptr_t address) noexcept { return known.contains(address) ? &state_at(address) : nullptr; }

State* find_or_add(std::uintptr_t address) noexcept {
  if (State* const state = find(address)) return state;
  if (page_map::find_or_add(to_pointer(address)) == nullptr) return nullptr;
  state_at(address).salt = static_cast<std::uint16_t>(address / huge_page_bytes);
  return known.add(address) ? &state_at(address) : nullptr;
}

probe::Layout layout_of(std::uintptr_t address, const State& state) noexcept {
  return {round_down(address, huge_page_bytes), state.salt};
}

// In microseconds. Only differences matter, and 0 is for a change that no check has seen.
std::uint32_t stamp_of(Time time) noexcept { return static_cast<std::uint32_t>(time.count() / 1000) | 1U; }

void charge(std::uintptr_t granule, State& state, Points points) noexcept {
  if (points == 0) return;
  total_bytes += static_cast<std::ptrdiff_t>(probe::bytes_of(points & ~state.charged.fetch_or(points)));
  state.changed_at = 0;
  charged.add(granule);
}

std::size_t discharge(State& state, Points points) noexcept {
  if ((state.charged & points) == 0) return 0;
  const auto others = static_cast<Points>(~points);
  const std::size_t bytes = probe::bytes_of(state.charged.fetch_and(others) & points);
  state.reused &= others;
  state.canaries &= others;
  total_bytes -= static_cast<std::ptrdiff_t>(bytes);
  return bytes;
}

void clear(State& state, unsigned flags) noexcept { state.flags &= static_cast<std::uint8_t>(~flags); }

// It may divide a mapping of the program's, which mremap has to know.
void advise(Span granules, int advice) noexcept {
  marks::set(granules, marks::our_advice);
  mapping_count::note_change();
  os::advise(granules.data(), granules.size(), advice);
}

bool has_programs_advice(Span granule) noexcept { return (marks::in(granule)&marks::programs_huge) != 0; }

// Advice about a part of a huge page makes the kernel split it. Since Linux 6.12 that also frees its pages of zeros.
void split(Span granule, const State& state) noexcept {
  os::advise(granule.data(), (state.flags & partly_freed) != 0 ? granule.size() : page_bytes, MADV_COLD);
}

void note_part_leaving(Span part, State& state, Leaving how) noexcept {
  const Span granule = granule_at(part.start);
  const bool was_advised = (state.flags & advised) != 0;
  const bool is_huge =
      was_advised ? probe::resident_bytes(granule) == granule.size() : (state.flags & partly_freed) != 0;
  clear(state, advised | dense);
  to_collapse.remove(granule.start);
  // The kernel would otherwise fill the hole again, in the background.
  if (was_advised && (how != Leaving::unmapped || !is_huge) &&
      (!has_programs_advice(granule) || page_map::is_heap(granule.data()))) {
    advise(granule, MADV_NOHUGEPAGE);
  }
  const Points points = layout_of(part.start, state).points_in(part);
  discharge(state, is_huge ? points : static_cast<Points>(points | ~state.reused));
  if (!is_huge) return;
  state.freed_pages =
      static_cast<std::uint16_t>((was_advised ? 0 : state.freed_pages.load()) + part.size() / min_page_bytes);
  state.flags |= partly_freed | touched;
  charge(granule.start, state, points);
}

// Gives `visit` the part of a span in each granule, and that granule's state.
template <class Visit>
void for_each_part(Span span, Visit visit) noexcept {
  for (std::uintptr_t at = round_down(span.start, huge_page_bytes); at < span.end; at += huge_page_bytes) {
    if (State* const state = find_or_add(at)) visit(span & granule_at(at), *state);
  }
}

template <class Visit>
void for_each_known_part(Span span, Visit visit) noexcept {
  known.for_each_in(span, [&](std::uintptr_t at) { visit(span & granule_at(at), state_at(at)); });
}

}  // namespace

std::size_t bytes() noexcept {
  return static_cast<std::size_t>(std::max<std::ptrdiff_t>(total_bytes.load(std::memory_order_relaxed), 0));
}

void speculate(Span granules, Source source) noexcept {
  for_each_part(granules, [&](Span granule, State& state) {
    state.flags = advised;
    state.source = static_cast<std::uint16_t>(source);
    charge(granule.start, state, probe::all_points);
  });
  advise(granules, MADV_HUGEPAGE);
}

void reuse(Span pages, Source source, Contents contents) noexcept {
  for_each_part(pages, [&](Span part, State& state) {
    const probe::Layout layout = layout_of(part.start, state);
    const Points all = layout.points_in(part),
                 points = contents == Contents::partly_resident ? probe::resident(layout, all) : all;
    if (points == 0) return;
    if (contents != Contents::zeros) probe::write_canaries(layout, points);
    state.canaries =
        static_cast<Points>(contents != Contents::zeros ? state.canaries | points : state.canaries & ~points);
    state.reused |= points;
    state.flags |= touched;
    state.source.store(static_cast<std::uint16_t>(source), std::memory_order_relaxed);
    charge(layout.granule, state, points);
  });
}

void add_canaries(Span pages) noexcept {
  for_each_known_part(pages, [](Span part, State& state) {
    const probe::Layout layout = layout_of(part.start, state);
    const Points points = layout.points_in(part) & state.charged;
    state.canaries |= points;
    probe::write_canaries(layout, points);
  });
}

std::size_t release(Span block) noexcept {
  std::size_t released = 0;
  for (std::uintptr_t at = round_down(block.start, huge_page_bytes); at < block.end; at += huge_page_bytes) {
    State* const state = find(at);
    if (state != nullptr && state->charged != 0)
      released += discharge(*state, layout_of(at, *state).points_in(block & granule_at(at)));
  }
  return released;
}

void confirm(std::uintptr_t granule, Pages pages) noexcept {
  State* const state = find_or_add(granule);
  if (state == nullptr || (state->flags & partly_freed) != 0) return;
  discharge(*state, probe::all_points);
  if ((state->flags.fetch_or(dense | (pages == Pages::huge ? advised : 0)) & advised) != 0 || pages != Pages::huge)
    return;
  advise(granule_at(granule), MADV_HUGEPAGE);
  to_collapse.add(granule);
}

void note_advised(Span granules) noexcept {
  for_each_part(granules, [](Span, State& state) { state.flags |= advised; });
}

void note_leaving(Span pages, Leaving how) noexcept {
  Span run;
  const auto end_run = [&] {
    if (!run.empty()) advise(std::exchange(run, {}), MADV_NOHUGEPAGE);
  };
  for_each_known_part(pages, [&](Span part, State& state) {
    if (part.size() != huge_page_bytes) return note_part_leaving(part, state, how);
    // What comes next in these pages may be sparse, whatever was there before.
    if (how != Leaving::unmapped && (state.flags & advised) != 0 && !has_programs_advice(part)) {
      if (run.end != part.start) end_run();
      run = {run.empty() ? part.start : run.start, part.end};
    }
    forget(part);
  });
  end_run();
  if (how != Leaving::lazily_freed) return;
  for_each_part(pages, [](Span, State& state) { state.flags |= lazily_freed; });
}

void note_left(Span pages, Split split) noexcept {
  for (const std::uintptr_t end : {pages.start, pages.end - 1}) {
    const State* const state = pages.empty() ? nullptr : find(end);
    if (state != nullptr && (state->flags & partly_freed) != 0 &&
        (split == Split::now || state->freed_pages * min_page_bytes >= huge_page_bytes))
      withdraw(round_down(end, huge_page_bytes), Effort::split);
  }
}

bool forget(Span granules) noexcept {
  unsigned flags = 0;
  for_each_known_part(granules, [&](Span granule, State& state) {
    discharge(state, probe::all_points);
    flags |= state.flags.exchange(0);
    for (GranuleSet* const set : {&charged, &to_collapse, &known}) set->remove(granule.start);
  });
  return (flags & (advised | partly_freed)) != 0;
}

void move(Span from, std::uintptr_t to) noexcept {
  if (to == from.start) return;
  for_each_known_part(from, [&](Span part, State& old) {
    const Span target = Span::of(to_pointer(part.start - from.start + to), part.size());
    if (part.size() != huge_page_bytes || target.start % huge_page_bytes != 0) {
      // A huge page that lies across granules can be followed no further.
      if ((old.flags & (advised | partly_freed)) != 0) {
        os::advise(target.data(), target.size(), MADV_NOHUGEPAGE);
        os::advise(target.data(), page_bytes, MADV_COLD);
      }
      clear(old, advised | dense | partly_freed);
      discharge(old, probe::all_points);
    } else if (State* const state = find_or_add(target.start)) {
      discharge(*state, probe::all_points);
      state->flags = old.flags.load();
      state->salt = old.salt.load();
      state->freed_pages = old.freed_pages.load();
      state->source = old.source.load();
      state->reused = old.reused.load();
      state->canaries = old.canaries.load();
      charge(target.start, *state, old.charged);
      if (to_collapse.contains(part.start)) to_collapse.add(target.start);
    }
    if (part.size() == huge_page_bytes) forget(part);
  });
}

Facts facts_of(std::uintptr_t address) noexcept {
  const State* const state = find(address);
  if (state == nullptr) return {};
  const unsigned flags = state->flags;
  return {.is_advised = (flags & advised) != 0,
          .is_dense = (flags & dense) != 0,
          .is_lazily_freed = (flags & lazily_freed) != 0,
          .is_partly_freed = (flags & partly_freed) != 0,
          .is_touched = (flags & touched) != 0,
          .is_reused = state->reused != 0,
          .charged_bytes = probe::bytes_of(state->charged),
          .source = static_cast<Source>(state->source.load())};
}

Share share_of(Span part) noexcept {
  const State* const state = find(part.start);
  if (state == nullptr) return {};
  const Points points = layout_of(part.start, *state).points_in(part);
  return {probe::bytes_of(points), probe::bytes_of(points & ~state->charged)};
}

std::size_t check(std::uintptr_t granule, Time now, Check when) noexcept {
  State* const state = find(granule);
  if (state == nullptr || state->charged == 0) {
    // In this order, or a charge that another thread is making could be lost.
    if (charged.remove(granule) && facts_of(granule).charged_bytes != 0) charged.add(granule);
    return 0;
  }
  const std::uint32_t stamp = stamp_of(now);
  if (state->changed_at == 0) state->changed_at = state->probed_at = stamp;
  if ((state->flags & partly_freed) != 0) return 0;
  if ((state->flags & touched) == 0) {
    // Reading it would map the shared zero page, and older kernels then give its writer normal ones.
    const std::size_t resident = probe::resident_bytes(granule_at(granule));
    if (resident == 0) return 0;
    if (resident != huge_page_bytes) to_collapse.add(granule);
    state->flags |= touched;
    state->changed_at = state->probed_at = stamp;
  }
  if (when == Check::if_due && stamp - state->probed_at < (stamp - state->changed_at) / 4) return 0;
  state->probed_at = stamp;
  const bool is_reused = state->reused != 0;
  const std::size_t bytes =
      discharge(*state, probe::written(layout_of(granule, *state), state->charged, state->canaries));
  if (bytes == 0) return 0;
  state->changed_at = stamp;
  if (state->charged == 0 && (state->flags & advised) != 0) {
    state->flags |= dense;
    if (is_reused) to_collapse.add(granule);
  }
  return bytes;
}

Time age_of(std::uintptr_t granule, Time now) noexcept {
  const State* const state = find(granule);
  const std::uint32_t changed_at = state != nullptr ? state->changed_at.load() : 0;
  return std::chrono::microseconds(changed_at == 0 ? 0 : stamp_of(now) - changed_at);
}

std::size_t withdraw(std::uintptr_t start, Effort effort) noexcept {
  State* const state = find(start);
  if (state == nullptr) return 0;
  const Span granule = granule_at(start);
  const auto fresh = static_cast<Points>(state->charged & ~state->reused);
  if ((state->flags & partly_freed) != 0) {
    if (effort != Effort::split) return 0;
    split(granule, *state);
    clear(*state, partly_freed);
    return discharge(*state, fresh);
  }
  // The program has asked for this huge page, and would have it under glibc too.
  if (has_programs_advice(granule)) return discharge(*state, fresh);
  const auto is_untouched = [&] { return (state->flags & touched) == 0 && probe::resident_bytes(granule) == 0; };
  // One point is not worth a huge page.
  const bool may_split =
      effort == Effort::split && probe::bytes_of(fresh) > tuning::point_bytes && machine::splitting_frees_zeros();
  if (fresh == 0 || (state->flags & advised) == 0 || !(may_split || is_untouched())) return 0;
  advise(granule, MADV_NOHUGEPAGE);
  if (!is_untouched()) {
    // The program has just got there.
    if (!may_split) return advise(granule, MADV_HUGEPAGE), 0;
    split(granule, *state);
  }
  clear(*state, advised | touched);
  to_collapse.remove(start);
  return discharge(*state, fresh);
}

void collapse_all_again() noexcept {
  known.for_each_in(everywhere, [](std::uintptr_t granule) {
    if ((state_at(granule).flags & advised) != 0) to_collapse.add(granule);
  });
}

bool has_advised(std::size_t bytes) noexcept {
  for (std::uintptr_t at = 0; bytes != 0 && (at = known.first_in({at + huge_page_bytes, everywhere.end})) != 0;) {
    if ((state_at(at).flags & advised) != 0) bytes = saturating_minus(bytes, huge_page_bytes);
  }
  return bytes == 0;
}

void restart_in_child() noexcept {
  std::size_t left = 0;
  charged.for_each_in(everywhere, [&](std::uintptr_t granule) {
    State& state = state_at(granule);
    if ((state.flags & touched) != 0) discharge(state, probe::all_points);
    left += probe::bytes_of(state.charged);
  });
  total_bytes = static_cast<std::ptrdiff_t>(left);
  // Joining them would copy what the child shares.
  to_collapse.for_each_in(everywhere, [](std::uintptr_t granule) { to_collapse.remove(granule); });
}

}  // namespace hf::density::charges
