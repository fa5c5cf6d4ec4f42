#include "host/large/blocks.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "host/background/idle.hpp"
#include "host/common/glibc_thresholds.hpp"
#include "host/common/host_limit.hpp"
#include "host/common/mapping_count.hpp"
#include "host/common/tally.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/speculation.hpp"
#include "host/density/tuning.hpp"
#include "host/large/auto_blocks.hpp"
#include "host/large/colouring.hpp"
#include "host/large/growth.hpp"
#include "host/pages/huge_share.hpp"
#include "host/pages/page_changes.hpp"
#include "host/pages/page_pool.hpp"
#include "host/pages/pages.hpp"
#include "os/check.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/marks.hpp"

namespace hf::large_blocks {
namespace {

// Above this, calloc takes fresh pages: the program may touch few of them, and clearing old ones would touch all.
constexpr std::size_t max_cleared_bytes = 32 * MiB + max_page_bytes;

constinit std::atomic<std::size_t> live_blocks = 0, mapped_bytes = 0;

struct Plan {
  Backing backing;
  std::size_t offset;  // Of the pointer that the program gets.
  std::size_t size;    // Whole pages, with the offset.
  std::size_t length;  // Whole granules.
  std::size_t alignment;
  bool needs_zeros;
  bool needs_proof;
  std::size_t sparse_bytes;  // At the start, that realloc will bring from a sparse block of the heap.
  const void* caller;
  Placement placement;
  nodes::Owner owner = nodes::Owner::nobody;
};

std::size_t length_of(const Granule& granule) noexcept { return round_up(granule.size, huge_page_bytes); }

void discard(char* start, std::size_t length, Backing backing) noexcept {
  pages::give_back(start, length, backing);
  host_budget.refund(length);
}

char* map_with_entry(const Plan& plan) noexcept {
  char* const start = static_cast<char*>(pages::map(plan.backing, plan.length, plan.alignment, plan.placement));
  if (start == nullptr || marks::begin(Span::of(start, plan.length))) return start;
  os::unmap(start, plan.length);
  return nullptr;
}

// Fresh pages never come on top of kept ones. This has to come first, since the background thread may fault a block in
// before malloc returns. Returns how many are left that something else has to make way for.
std::size_t make_way_for(std::size_t fresh_bytes) noexcept {
  const std::size_t left = saturating_minus(fresh_bytes, page_pool::purge(fresh_bytes));
  return left - idle::make_way(left);
}

void move_from_pool(const page_pool::Run& run, char* target) noexcept {
  pages::move(run.start, run.length, target, run.length);
  host_budget.refund(run.length);
}

// Returns how many bytes at the start now hold old pages.
std::size_t fill_from_pool(char* start, std::size_t length, Backing backing, nodes::Owner owner) noexcept {
  std::size_t filled = 0;
  while (filled < length) {
    const page_pool::Run run = page_pool::take_part(backing, length - filled, owner);
    if (run.length == 0) break;
    move_from_pool(run, start + filled);
    filled += run.length;
  }
  return filled;
}

struct Placed {
  char* start = nullptr;
  std::size_t old_bytes = 0;    // At the start, in pages that were there before: the block's own, or the pool's.
  std::size_t old_size = 0;     // Before realloc.
  std::size_t grown_bytes = 0;  // From make_way_for.
  bool has_changed_hands = false;

  // Under auto.
  density::Source source{};
  std::size_t advisable_bytes = 0;
  bool is_reused = false;  // It has resident pages of the pool's.
};

// `pool` is the kind of kept pages to use, and `max_old_bytes` the most of them.
void obtain(const Plan& plan, Backing pool, std::size_t max_old_bytes, Placed& placed) noexcept {
  char* start = nullptr;
  if (max_old_bytes == plan.length && plan.alignment <= huge_page_bytes)
    start = page_pool::take_whole(pool, plan.length, plan.owner).start;
  placed.old_bytes = plan.length;
  if (start == nullptr) {
    if (!charge_host(plan.length)) return;
    start = page_pool::map_or_make_room([&] { return map_with_entry(plan); });
    if (start == nullptr) return host_budget.refund(plan.length);
    const bool moves = pool == plan.backing && pool != Backing::hugetlb && !mapping_count::is_high();
    placed.old_bytes = moves ? fill_from_pool(start, max_old_bytes, pool, plan.owner) : 0;
    placed.grown_bytes = make_way_for(plan.length - placed.old_bytes);
  }
  if (!marks::begin(Span::of(start, plan.length)) ||
      (plan.needs_proof && !pages::prove_huge(plan.backing, start, plan.length)))
    return discard(start, plan.length, plan.backing);
  if (plan.needs_zeros) std::memset(start, 0, std::min(placed.old_bytes, plan.size));
  placed.start = start;
}

char* grow(char* start, std::size_t length, const Plan& plan, bool is_changed, std::size_t& grown_bytes) noexcept {
  const std::size_t extra = plan.length - length;
  if (is_hugetlb(plan.backing) || !charge_host(extra)) return nullptr;
  char* const grown = page_pool::map_or_make_room([&] {
    return grow_mapping(start, length, {plan.backing, plan.length, plan.alignment, plan.needs_proof, is_changed});
  });
  if (grown == nullptr) {
    host_budget.refund(extra);
    return nullptr;
  }
  if (!marks::begin(Span::of(grown, plan.length)) || is_changed) marks::set(Span::of(grown, length), marks::changed);
  // A mapping that has grown has the advice of its old end.
  if (plan.backing == Backing::mixed) pages::advise_size(Backing::normal, grown + length, extra);
  const bool takes_pages = plan.backing == Backing::thp && !plan.needs_proof && !mapping_count::is_high();
  grown_bytes =
      make_way_for(extra - (takes_pages ? fill_from_pool(grown + length, extra, plan.backing, plan.owner) : 0));
  return grown;
}

bool is_changed(const void* start, std::size_t length, Backing backing) noexcept {
  return machine::is_all_locked() || page_changes::is_changed(Span::of(start, length), backing);
}

// A program that shrinks a block by much wants the memory back. Only where the policy promises huge pages do those
// in its last granule stay.
void give_back_end(char* start, std::size_t old_size, const Plan& plan, bool may_keep) noexcept {
  const std::size_t old_length = round_up(old_size, huge_page_bytes);
  if (plan.length < old_length) {
    const page_pool::Run tail{start + plan.length, old_length - plan.length, plan.backing, plan.owner};
    const bool is_kept = may_keep && plan.backing != Backing::mixed && tail.length <= 64 * MiB;
    is_kept ? page_pool::put(tail) : discard(tail.start, tail.length, plan.backing);
  }
  const bool may_split = plan.backing == Backing::mixed || plan.backing == Backing::normal;
  if (!may_split || std::min(old_size, plan.length) - plan.size <= plan.size / 16) return;
  const Span end = Span::of(start + plan.size, plan.length - plan.size);
  density::charges::note_leaving(end, density::charges::Leaving::discarded);
  os::advise(end.data(), end.size(), MADV_DONTNEED);
  density::charges::note_left(end, density::charges::Split::now);
}

void uncount(std::size_t size) noexcept {
  remove_bytes(Space::host, size);
  mapped_bytes -= round_up(size, huge_page_bytes);
  --live_blocks;
}

Placed resize(void* block, const Plan& plan) noexcept {
  Granule* const granule = page_map::find_block(block);
  if (granule == nullptr || granule->backing != plan.backing || granule->offset != plan.offset ||
      (plan.needs_proof && !granule->is_proved) || !is_aligned(block, plan.alignment)) {
    return {};
  }
  char* const start = static_cast<char*>(block) - plan.offset;
  const std::size_t length = length_of(*granule);
  if (!settled::undo_before_resize(to_number(start), length, plan.length)) return {};
  Placed placed{start, std::min(length, plan.length), granule->size};
  const std::size_t old_size = granule->size;
  placed.source = density::Source{granule->source};
  if (plan.backing == Backing::mixed && plan.length != length) {
    auto_blocks::source_of_resized(*granule);
    auto_blocks::let_go(Span::of(start, length));
    placed.advisable_bytes = auto_blocks::advisable_length(placed.source, plan.size);
  }
  const bool has_changes = page_changes::is_changed(Span::of(start, length), plan.backing);
  placed.has_changed_hands = nodes::Owner{granule->owner} != plan.owner;
  // Cleared first: once the pages have moved, another thread may be given this address and its entry.
  granule->use = Granule::Use::none;
  if (plan.length > length) placed.start = grow(start, length, plan, has_changes, placed.grown_bytes);
  if (placed.start == nullptr) {
    granule->use = Granule::Use::block;
    return {};
  }
  if (plan.size < old_size) give_back_end(start, old_size, plan, !placed.has_changed_hands && !has_changes);
  if (placed.has_changed_hands || plan.length > length)
    nodes::place(Span::of(placed.start, plan.length), plan.placement);
  uncount(old_size);
  return placed;
}

Placed make(const Plan& plan) noexcept {
  Placed placed;
  const bool can_be_proved = !plan.needs_proof || plan.backing != Backing::thp || machine::can_collapse();
  const bool may_reuse =
      can_be_proved && plan.sparse_bytes == 0 && (!plan.needs_zeros || plan.size <= max_cleared_bytes);
  if (plan.backing != Backing::mixed) return obtain(plan, plan.backing, may_reuse ? plan.length : 0, placed), placed;

  placed.source = auto_blocks::source_of_new(plan.caller);
  placed.advisable_bytes = auto_blocks::advisable_length(placed.source, plan.size);
  if (density::predictor::likely_bytes(placed.source) == 0)
    return obtain(plan, Backing::normal, may_reuse && !plan.needs_zeros ? plan.length : 0, placed), placed;

  const std::size_t wanted = may_reuse && machine::thp_page_bytes() <= huge_page_bytes
                                 ? std::min(placed.advisable_bytes, page_pool::held_bytes())
                                 : 0;
  obtain(plan, Backing::mixed,
         round_down(
             density::speculation::reusable_bytes(std::min(wanted, density::predictor::likely_bytes(placed.source))),
             huge_page_bytes),
         placed);
  placed.is_reused = placed.old_bytes != 0;
  return placed;
}

host::Allocation place(const Plan& plan, std::uint32_t flags, const host::Request& request) noexcept {
  const Policy policy = request.policy;
  Placed placed = request.old_block != nullptr ? resize(request.old_block, plan) : Placed{};
  if (placed.start == nullptr) placed = make(plan);
  if (placed.start == nullptr) return {};

  char* const start = placed.start;
  Granule& granule = page_map::at(start);
  // Pairs with the store of the entry's last user, which may have been another thread.
  [[maybe_unused]] const Granule::Use last_use = granule.use.load(std::memory_order_acquire);
  HF_ASSERT(last_use == Granule::Use::none);
  granule.backing = plan.backing;
  granule.is_proved = plan.needs_proof;
  granule.policy = static_cast<std::uint16_t>(policy.value);
  granule.offset = static_cast<std::uint16_t>(plan.offset);
  granule.size = plan.size;
  granule.has_grown = request.old_block != nullptr;
  granule.owner = static_cast<std::uint32_t>(placed.has_changed_hands ? nodes::Owner::nobody : plan.owner);
  if (plan.length > page_map::longest_block_bytes) page_map::longest_block_bytes = plan.length;
  granule.source = static_cast<std::uint16_t>(placed.source);
  auto_blocks::Begun begun{};
  if (placed.advisable_bytes != 0) {
    // What realloc is about to copy is as sparse as it was.
    const std::size_t old_bytes = std::max(placed.old_bytes, round_up(plan.sparse_bytes, huge_page_bytes));
    begun = auto_blocks::begin(
        granule, {Span::of(start, plan.size), placed.advisable_bytes, old_bytes, placed.is_reused, plan.needs_zeros});
  } else if (plan.backing == Backing::mixed) {
    begun.has_huge_pages = density::charges::facts_of(to_number(start) + plan.size / 2).is_advised;
  }
  if (begun.has_huge_pages) flags |= HUGEFIRST_BLOCK_HUGE;
  tally::note_grown(saturating_minus(placed.grown_bytes, begun.bytes_below_peak));
  granule.flags = static_cast<std::uint8_t>(flags | (policy.is_p2p() ? HUGEFIRST_BLOCK_P2P : 0));
  granule.use.store(Granule::Use::block, std::memory_order_release);
  ++live_blocks;
  mapped_bytes += plan.length;

  const host::Allocation made{.address = start + plan.offset,
                              .flags = granule.flags | (plan.needs_zeros ? std::uint32_t{HUGEFIRST_BLOCK_ZEROED} : 0),
                              .was_resized = placed.old_size != 0,
                              .was_cache_hit = placed.old_size == 0 && placed.old_bytes != 0,
                              .is_untouched = placed.old_bytes == 0 && !begun.has_huge_pages};
  add_bytes(Space::host, plan.size);
  count_placement(Space::host, made.flags);
  if (made.was_cache_hit) count(Space::host, Counter::cache_hits);
  const Settle action =
      request.settle.value_or(request.size > config.threshold_bytes ? config.settle : Settle::pageable);
  if (action == Settle::pageable) granule.settling = Granule::Settling::none;
  if (action != Settle::pageable) settled::settle_new_block(to_number(start), plan.size, placed.old_size, action);
  return made;
}

// A program that sets a limit, on all memory or on locked or pinned memory, may count on whole granules.
std::size_t offset_under_auto(const host::Request& request, bool follows_sparse_block) noexcept {
  const Granule* const old = page_map::find_block(request.old_block);
  if (old != nullptr && old->offset % request.alignment == 0) return old->offset;
  if (request.starts_on_granule || host_budget.is_limited() ||
      request.settle.value_or(config.settle) != Settle::pageable)
    return 0;
  if (follows_sparse_block && is_aligned(request.old_block, request.alignment))
    return colouring::take(to_number(request.old_block) % page_bytes);
  return colouring::next_offset(request.size, request.alignment);
}

bool fills_a_transparent_page(std::size_t length) noexcept {
  return machine::thp_page_bytes() != 0 && length >= machine::thp_page_bytes();
}

// Nothing where the source has no pages for such a block.
std::optional<Plan> plan_for(PageSource source, Plan plan, const void* old_block) noexcept {
  plan.backing = pages::backing_of(source);
  if (source == PageSource::thp) {
    if (!fills_a_transparent_page(plan.length)) return std::nullopt;
    if (plan.needs_proof && !machine::thp_enabled())
      plan.size = plan.length = round_up(plan.size, machine::thp_page_bytes());
  } else if (source == PageSource::gigantic) {
    // Such pages cannot grow, so a block that realloc keeps changing would be copied each time.
    const Granule* const old = page_map::find_block(old_block);
    if (plan.length < GiB || (old != nullptr && (old->backing != Backing::gigantic || length_of(*old) != plan.length)))
      return std::nullopt;
    plan.owner = nodes::Owner::nobody;
  }
  return plan;
}

}  // namespace

host::Allocation allocate(const host::Request& request, Pages pages, std::size_t sparse_bytes) noexcept {
  const Policy policy = request.policy;
  const std::size_t offset = policy.is_auto() ? offset_under_auto(request, sparse_bytes != 0) : 0;
  const std::size_t size = round_up(offset + std::max<std::size_t>(request.size, 1), page_bytes);
  const Plan plan{.backing = policy.is_auto() && fills_a_transparent_page(round_up(size, huge_page_bytes))
                                 ? Backing::mixed
                                 : Backing::normal,
                  .offset = offset,
                  .size = size,
                  .length = round_up(size, huge_page_bytes),
                  .alignment = request.alignment,
                  .needs_zeros = request.fill == host::Fill::zeros,
                  .needs_proof = pages == Pages::huge,
                  .sparse_bytes = policy.is_auto() ? std::min(sparse_bytes, request.size) : 0,
                  .caller = request.caller,
                  .placement = request.placement,
                  .owner = request.placement.is_chosen() ? nodes::Owner::nobody : nodes::owner_for(request.size)};
  if (pages == Pages::normal || policy.is_auto()) return place(plan, 0, request);
  for (const PageSource source : config.page_sources) {
    const std::optional<Plan> huge = plan_for(source, plan, request.old_block);
    const host::Allocation made = huge ? place(*huge, HUGEFIRST_BLOCK_HUGE, request) : host::Allocation{};
    if (made.address != nullptr) return made;
  }
  return pages == Pages::huge_or_normal ? place(plan, HUGEFIRST_BLOCK_FELL_BACK, request) : host::Allocation{};
}

bool fits(const void* address, std::size_t size, Policy policy) noexcept {
  const Granule* const granule = page_map::find_block(address);
  return granule != nullptr && granule->policy == policy.value &&
         size > std::max(max_small_bytes, config.threshold_bytes) && granule->usable_bytes() - size < page_bytes &&
         (granule->flags & HUGEFIRST_BLOCK_FELL_BACK) == 0;
}

Released release(void* address, Granule& granule) noexcept {
  char* const block = static_cast<char*>(address) - granule.offset;
  if (config.reports()) huge_share::measure_freed_block(block, granule);
  const bool is_mixed = granule.backing == Backing::mixed;
  const std::optional<Backing> pool =
      is_mixed ? auto_blocks::end(Span::of(block, granule.size), density::Source{granule.source})
               : granule.backing.load();
  const bool has_changes = is_changed(block, length_of(granule), granule.backing);
  // glibc always unmaps such a block, so a program may count on that even for a system call that it makes itself.
  const auto state = granule.size > max_cleared_bytes ? page_pool::State::unverified : page_pool::State::like_new;
  // Near a limit the pool keeps little, while the heap still reuses what glibc would.
  const bool is_pool_short = density::budget::cap_bytes() < density::tuning::base_budget_bytes;
  const Released released{granule.usable_bytes(), pool != Backing::mixed || granule.has_grown || is_pool_short};
  const nodes::Owner owner{granule.owner};
  nodes::note_freed(released.size);
  glibc::note_freed(granule.size);
  uncount(granule.size);
  const settled::FreedBlock freed{to_number(block), length_of(granule), pool.value_or(Backing::normal)};
  granule.use.store(Granule::Use::none, std::memory_order_release);
  if (!settled::let_go(freed)) {
    // It is only waiting to be unregistered, which must not make a malloc fail meanwhile.
    host_budget.refund(freed.length);
  } else if (!pool || has_changes || owner == nodes::Owner::nobody) {
    discard(block, freed.length, freed.backing);
  } else {
    if (pool == Backing::mixed && state == page_pool::State::like_new)
      pages::advise_size(Backing::mixed, block, freed.length);
    page_pool::put({block, freed.length, freed.backing, owner}, state);
  }
  mapping_count::update();
  return released;
}

void give_back(const settled::FreedBlock& block) noexcept {
  if (block.backing != Backing::gigantic && !numa::has_several_nodes() &&
      !is_changed(to_pointer(block.start), block.length, block.backing) && host_budget.charge(block.length)) {
    page_pool::put({static_cast<char*>(to_pointer(block.start)), block.length, block.backing});
  } else {
    os::unmap(to_pointer(block.start), block.length);
  }
}

Usage usage() noexcept { return {live_blocks, mapped_bytes}; }

}  // namespace hf::large_blocks
