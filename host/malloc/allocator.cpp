#include "host/malloc/allocator.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "host/background/idle.hpp"
#include "host/background/thread.hpp"
#include "host/background/upkeep.hpp"
#include "host/common/glibc_thresholds.hpp"
#include "host/common/host_limit.hpp"
#include "host/common/mapping_count.hpp"
#include "host/common/next_allocator.hpp"
#include "host/density/budget.hpp"
#include "host/density/charges.hpp"
#include "host/density/probe.hpp"
#include "host/density/table.hpp"
#include "host/large/blocks.hpp"
#include "host/medium/medium.hpp"
#include "host/pages/foreign.hpp"
#include "host/pages/page_changes.hpp"
#include "host/pages/page_pool.hpp"
#include "host/pages/pages.hpp"
#include "host/shared/pages.hpp"
#include "host/small/caches.hpp"
#include "host/small/regions.hpp"
#include "os/libc.hpp"
#include "os/machine.hpp"
#include "os/numa.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"
#include "trace/recorder.hpp"
#include "trace/refusal.hpp"
#include "trace/sampler.hpp"
#include "trace/settings.hpp"

namespace hf::host {
namespace {

// Two blocks that are aligned to more than this could not share a granule.
constexpr std::size_t max_small_alignment = max_small_bytes / 2;

// From this size, a block that free() has to inspect is aligned to about its size, which costs only address space.
// free() can then tell it from nearly all small blocks by the pointer alone.
constexpr std::size_t min_self_aligned_bytes = 16 * KiB;

// Under auto the medium heap has longer blocks too. As glibc does with its own heap, we raise the limit to the size of
// a freed mapping, but only if that gained nothing by being one.
constexpr std::size_t first_heap_limit_bytes = 8 * MiB;
constinit std::atomic<std::size_t> heap_limit_bytes = max_small_bytes;

// The smallest request that the process's policy treats unlike the heaps do.
std::size_t first_special_size(Policy policy) noexcept {
  if (policy.is_off()) return counts_small_blocks ? 0 : unlimited;
  std::size_t size = policy.is_p2p() ? page_bytes : heap_limit_bytes + 1;
  if (policy.page_rule() == PageRule::huge_first && config.threshold_bytes < size) size = config.threshold_bytes + 1;
  return size;
}

// A trace and the settling of blocks need each one above 1 MiB in the page map.
bool heap_may_have_long_blocks() noexcept {
  return medium::follows_density && !heap::binds_threads && config.trace_folder.empty() &&
         config.settle == Settle::pageable;
}

void raise_heap_limit(std::size_t bytes) noexcept {
  if (bytes <= heap_limit_bytes || bytes > medium::max_bytes + page_bytes || !heap_may_have_long_blocks()) return;
  heap_limit_bytes = bytes;
  fast_path::set_limit(fast_path::Reason::policy, first_special_size(config.policy(Space::host)));
}

bool belongs_in_heap(const Request& request) noexcept {
  if (request.alignment > max_small_alignment) return false;
  return request.size <= max_small_bytes ||
         (request.size <= heap_limit_bytes && request.policy.is_auto() && !request.starts_on_granule &&
          !request.settle && !request.placement.is_chosen() && page_map::find_block(request.old_block) == nullptr &&
          !medium::grows_into_mapping(request.old_block, request.size));
}

// The size of a long block of the heap that holds little.
std::size_t sparse_bytes_of(void* block) noexcept {
  return medium::is_long_and_sparse(block) ? medium::usable_size(block) : 0;
}

void count_foreign(void* block, void (*change)(Space, std::size_t)) noexcept {
  if (counts_small_blocks && block != nullptr) change(Space::host, next_allocator::usable_size.get()(block));
}

Allocation allocate_off(const Request& request) noexcept {
  Allocation made;
  if (request.alignment > heap::min_alignment) {
    made.address = next_allocator::memalign.get()(request.alignment, request.size);
  } else if (request.fill == Fill::zeros) {
    made = {next_allocator::calloc.get()(1, request.size), HUGEFIRST_BLOCK_ZEROED};
  } else if (request.old_block != nullptr) {
    count_foreign(request.old_block, remove_bytes);
    made.address = next_allocator::realloc.get()(request.old_block, request.size);
    made.was_resized = made.address != nullptr;
    if (!made.was_resized) count_foreign(request.old_block, add_bytes);
  } else {
    made.address = next_allocator::malloc.get()(request.size);
  }
  count_foreign(made.address, add_bytes);
  return made;
}

Allocation allocate_small(const Request& request, Pages pages) noexcept {
  std::size_t size = request.size, alignment = request.alignment;
  std::uint32_t flags = 0;
  if (size >= page_bytes && request.policy.is_p2p()) {
    size = round_up(size, page_bytes);
    alignment = std::max(alignment, page_bytes);
    flags = HUGEFIRST_BLOCK_P2P;
  }
  if (size >= min_self_aligned_bytes && request.is_inspected_on_free) {
    alignment =
        std::max(alignment, pages == Pages::normal ? std::min(std::bit_floor(size), max_small_alignment) : page_bytes);
  }

  const auto resize_or_allocate = [&](heap::Kind kind) -> Allocation {
    void* const resized =
        request.old_block != nullptr ? heap::resize(request.old_block, kind, size, alignment) : nullptr;
    return {resized != nullptr ? resized : heap::allocate(kind, size, alignment, request.fill),
            kind == heap::Kind::huge ? std::uint32_t{HUGEFIRST_BLOCK_HUGE} : 0, resized != nullptr};
  };
  Allocation made = resize_or_allocate(pages == Pages::normal ? heap::Kind::normal : heap::Kind::huge);
  if (made.address == nullptr && pages == Pages::huge_or_normal) {
    made = resize_or_allocate(heap::Kind::normal);
    flags |= HUGEFIRST_BLOCK_FELL_BACK;
  }
  if (made.address == nullptr) return {};
  if (flags != 0 && counts_small_blocks) count_placement(Space::host, flags);
  made.flags |= flags | (request.fill == Fill::zeros ? HUGEFIRST_BLOCK_ZEROED : 0);
  return made;
}

Allocation place(const Request& request) noexcept {
  const Pages pages = pages_for(request.policy, request.size, config.threshold_bytes);
  // Whole granules would count in full.
  if (heap_limit_bytes < request.size && request.size <= medium::max_bytes && heap_may_have_long_blocks() &&
      machine::check_if_tight()) {
    raise_heap_limit(medium::max_bytes);
  }
  if (belongs_in_heap(request)) return allocate_small(request, request.policy.is_auto() ? Pages::normal : pages);
  if (request.size > max_block_bytes || request.alignment > max_block_bytes) return {};
  const Allocation made = large_blocks::allocate(request, pages, sparse_bytes_of(request.old_block));
  upkeep::after_allocation();
  return made;
}

[[gnu::cold]] Allocation place_after_giving_back(const Request& request) noexcept {
  this_thread.hit_limit = false;
  if (request.size <= max_block_bytes) heap::purge();
  const Allocation made = place(request);
  if (made.address == nullptr && std::exchange(this_thread.hit_limit, false)) {
    static constinit WarnOnce warn_once;
    count(Space::host, Counter::limit_refusals);
    trace::refusal::last = {trace::Limit::host, host_budget.limit_bytes(), host_budget.used_bytes()};
    warn_once("HUGEFIRST_HOST_LIMIT refused ", Bytes{request.size}, ": ", Bytes{host_budget.used_bytes()}, " of ",
              Bytes{host_budget.limit_bytes()}, " are in use");
  }
  return made;
}

}  // namespace

Allocation allocate(const Request& request) noexcept {
  if (is_off) return request.policy.page_rule() == PageRule::huge_only ? Allocation{} : allocate_off(request);
  const Allocation made = place(request);
  return made.address != nullptr ? made : place_after_giving_back(request);
}

void start() noexcept {
  const Policy policy = config.policy(Space::host);
  is_off = policy.is_off();
  counts_small_blocks = config.reports();
  next_allocator::find_all();
  fast_path::set_limit(fast_path::Reason::policy, first_special_size(policy));
  if (is_off) {
    if (config.host_limit.is_set()) warn("HUGEFIRST_HOST_LIMIT has no effect while the host policy is off");
    if (config.settle != Settle::pageable) warn("HUGEFIRST_SETTLE has no effect while the host policy is off");
    return;
  }
  if (config.host_limit.is_set()) host_budget.set_limit(config.host_limit.of(machine::memory_bytes()));
  heap::usual_kind = policy.page_rule() == PageRule::huge_only ? heap::Kind::huge : heap::Kind::normal;
  heap::binds_threads = heap::usual_kind == heap::Kind::huge || host_budget.is_limited();
  regions::may_turn_huge = page_changes::heap_may_be_huge = medium::follows_density = policy.is_auto();
  // A block of the heap may lie on used pages, which stay on their node.
  if (heap_may_have_long_blocks() && !numa::has_several_nodes()) raise_heap_limit(first_heap_limit_bytes);
  jemalloc::start();
  heap::start_counting();
}

void open_fast_path() noexcept {
  using fast_path::Path;
  const bool is_unbound = !is_off && !heap::binds_threads;
  direct_policy = config.policy(Space::host);
  direct_bytes =
      is_unbound && !counts_small_blocks ? std::min(first_special_size(direct_policy), min_self_aligned_bytes) : 0;
  // Such a thread may have learnt a way past the recorder, before a late trace began.
  fast_path::set_limit(fast_path::Reason::trace,
                       trace::is_on && trace::settings.is_late && !is_unbound ? 0 : unlimited);
  Path malloc_path = counts_small_blocks ? Path::counted : trace::is_on ? Path::sampled : Path::direct;
  if (!is_unbound || (counts_small_blocks && trace::is_on)) malloc_path = Path::indirect;
  const bool sees_every_call = trace::is_on && trace::sampler::limit_bytes == 0;
  fast_path::open(malloc_path, is_off || sees_every_call ? Path::indirect : Path::direct, trace::sampler::limit_bytes);
}

// Our own heaps go on counting, which costs them a few instructions. Under `off` it takes each call the long way.
bool count_small_blocks(bool is_wanted) noexcept {
  if (config.reports() || is_wanted == counts_small_blocks || (!is_wanted && !is_off)) return false;
  counts_small_blocks = is_wanted;
  counters[Space::host][Counter::live_bytes] = is_off ? 0 : live_bytes();
  fast_path::set_limit(fast_path::Reason::policy, first_special_size(config.policy(Space::host)));
  return true;
}

void restart_in_child() noexcept {
  density::probe::restart_in_child();
  density::charges::restart_in_child();
  density::budget::restart_in_child();
  density::restart_table_in_child();
  shared::pages::restart_in_child();
  background::reset();
  medium::restart_in_child();
  caches::restart_in_child();
}

void trim_in_child() noexcept {
  if (!is_off && medium::follows_density && idle::is_worth_watching()) idle::trim();
}

Malloc direct_malloc_for_thread() noexcept {
  if (counts_small_blocks || host_budget.is_limited() || trace::is_on) return nullptr;
  return is_off ? next_allocator::malloc.get() : this_thread.is_bound ? hf_je_malloc : nullptr;
}

bool still_fits(const void* block, std::size_t size) noexcept {
  if (page_map::use_of(block) == Granule::Use::medium)
    return heap::usual_kind == heap::Kind::normal && !settled::is_used.load(std::memory_order_relaxed) &&
           medium::fits(block, size);
  return large_blocks::fits(block, size, config.policy(Space::host));
}

// Out of line, or its frame would be set up for every free under `off`.
[[gnu::noinline]] static void release_large(void* block) noexcept {
  Granule* const granule = page_map::find_block(block);
  if (granule == nullptr) return foreign::release(block);
  const large_blocks::Released released = large_blocks::release(block, *granule);
  if (released.suited_a_heap) {
    raise_heap_limit(released.size);
    if (released.size <= heap_limit_bytes && released.size > medium::longest_copy_bytes)
      medium::longest_copy_bytes = released.size;
  }
  upkeep::after_release();
}

void release_outside_heap(void* block) noexcept {
  if (!is_off) return release_large(block);
  count_foreign(block, remove_bytes);
  next_allocator::free.get()(block);
}

void carry_over(void* target, void* source, std::size_t size, bool is_untouched) noexcept {
  const Span whole = Span::of(target, size), pages = whole.inner(page_bytes);
  char* const source_pages = static_cast<char*>(source) + (pages.start - whole.start);
  if (is_untouched && is_aligned(source_pages, page_bytes) && !mapping_count::is_high() &&
      medium::is_long_and_sparse(source) && pages::move_out(source_pages, pages.size(), pages.data())) {
    std::memcpy(target, source, pages.start - whole.start);
    std::memcpy(to_pointer(pages.end), source_pages + pages.size(), whole.end - pages.end);
  } else {
    pages::copy(whole, source, is_untouched ? whole : Span{});
  }
}

void give_back(const settled::FreedBlock& block) noexcept {
  page_map::is_heap(to_pointer(block.start)) ? medium::give_back(block) : large_blocks::give_back(block);
}

void settle_counts() noexcept {
  for (medium::Arena& arena : medium::arenas()) arena.unpark();
}

std::size_t usable_size(void* block) noexcept {
  if (is_off) return next_allocator::usable_size.get()(block);
  const Granule::Use use = page_map::use_of(block);
  if (page_map::is_heap(use)) return heap::usable_size(block, use);
  return use == Granule::Use::block ? page_map::at(block).usable_bytes() : foreign::usable_size(block);
}

int trim(std::size_t pad) noexcept {
  if (is_off) return next_allocator::trim.get()(pad);
  // The idle account is quicker to read, but lacks the arenas that threads are bound to.
  const auto held_bytes = [] { return idle::held_bytes() + (heap::binds_threads ? heap::usage().held_bytes : 0); };
  const std::size_t before = held_bytes();
  heap::purge();
  return held_bytes() < before ? 1 : 0;
}

int set_option(int parameter, int value) noexcept {
  if (is_off) return next_allocator::set_option.get()(parameter, value);
  if (!glibc::set(parameter, value)) return 0;
  settle_counts();
  idle::trim();
  return 1;
}

std::size_t live_bytes() noexcept {
  const struct mallinfo2 now = info();
  return now.uordblks + now.hblkhd;
}

struct mallinfo2 info() noexcept {
  if (is_off && next_allocator::narrow_info.get_if_found() == nullptr) return next_allocator::info.get()();
  if (is_off) {
    const auto [a, b, c, d, e, f, g, h, i, j] = next_allocator::narrow_info.get()();
    const auto wide = [](int value) { return std::size_t{static_cast<unsigned>(value)}; };
    return {wide(a), wide(b), wide(c), wide(d), wide(e), wide(f), wide(g), wide(h), wide(i), wide(j)};
  }
  const heap::Usage small = heap::usage();
  const large_blocks::Usage large = large_blocks::usage();
  struct mallinfo2 result {};
  result.keepcost = page_pool::held_bytes();
  result.arena = small.held_bytes + result.keepcost;
  result.uordblks = small.used_bytes;
  result.fordblks = result.arena - result.uordblks;
  result.hblks = large.blocks;
  result.hblkhd = large.mapped_bytes;
  return result;
}

}  // namespace hf::host
