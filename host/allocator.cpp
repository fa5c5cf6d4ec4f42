#include "host/allocator.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "hooks/built_in_hook.hpp"
#include "host/auto/fills.hpp"
#include "host/auto/helper.hpp"
#include "host/auto/small_heap.hpp"
#include "host/budget.hpp"
#include "host/large/blocks.hpp"
#include "host/next_allocator.hpp"
#include "host/page_pool.hpp"
#include "os/machine.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"
#include "trace/recorder.hpp"
#include "trace/sampler.hpp"

namespace hf::host {
namespace {

// Two blocks that are aligned to more than this could not share a granule.
constexpr std::size_t max_small_alignment = max_small_bytes / 2;

// From this size, a block that users' hooks have seen is aligned to about its size, which costs only address space.
// free() can then tell it from nearly all small blocks by the pointer alone.
constexpr std::size_t min_self_aligned_bytes = 16 * KiB;

bool wants_zeros(const hugefirst_request& request) noexcept { return (request.flags & HUGEFIRST_REQUEST_ZEROED) != 0; }

void count_foreign(void* block, void (*change)(Space, std::size_t)) noexcept {
  if (counts_small_blocks && block != nullptr) change(Space::host, next_allocator::usable_size.get()(block));
}

bool allocate_off(const hugefirst_request& request, hugefirst_block& block, Dispatch& dispatch) noexcept {
  if (request.alignment > heap::min_alignment) {
    block.address = next_allocator::memalign.get()(request.alignment, request.size);
  } else if (wants_zeros(request)) {
    block.address = next_allocator::calloc.get()(1, request.size);
    block.flags = HUGEFIRST_BLOCK_ZEROED;
  } else if (dispatch.may_resize()) {
    count_foreign(dispatch.old_block, remove_bytes);
    block.address = next_allocator::realloc.get()(dispatch.old_block, request.size);
    dispatch.has_resized = block.address != nullptr;
    if (!dispatch.has_resized) count_foreign(dispatch.old_block, add_bytes);
  } else {
    block.address = next_allocator::malloc.get()(request.size);
  }
  count_foreign(block.address, add_bytes);
  return block.address != nullptr;
}

bool allocate_small(const hugefirst_request& request, Pages pages, hugefirst_block& block,
                    Dispatch& dispatch) noexcept {
  std::size_t size = request.size, alignment = request.alignment;
  std::uint32_t flags = 0;
  if (size >= page_bytes && Policy{request.policy}.is_p2p()) {
    size = round_up(size, page_bytes);
    alignment = std::max(alignment, page_bytes);
    flags = HUGEFIRST_BLOCK_P2P;
  }
  if (size >= min_self_aligned_bytes && dispatch.has_releasing_hook) {
    alignment =
        std::max(alignment, pages == Pages::normal ? std::min(std::bit_floor(size), max_small_alignment) : page_bytes);
  }

  heap::Kind kind = pages == Pages::normal ? heap::Kind::normal : heap::Kind::huge;
  const heap::Fill fill = wants_zeros(request) ? heap::Fill::zeros : heap::Fill::none;
  const auto resize_or_allocate = [&] {
    void* const resized = dispatch.may_resize() ? heap::resize(dispatch.old_block, kind, size, alignment) : nullptr;
    if (resized != nullptr) dispatch.has_resized = true;
    return resized != nullptr ? resized : heap::allocate(kind, size, alignment, fill);
  };
  void* address = resize_or_allocate();
  if (address == nullptr && pages == Pages::huge_or_normal) {
    kind = heap::Kind::normal;
    address = resize_or_allocate();
    flags |= HUGEFIRST_BLOCK_FELL_BACK;
  }
  if (address == nullptr) return false;
  if (flags != 0 && counts_small_blocks) count_placement(Space::host, flags);
  block.address = address;
  block.flags = flags | (kind == heap::Kind::huge ? HUGEFIRST_BLOCK_HUGE : 0) |
                (fill == heap::Fill::zeros ? HUGEFIRST_BLOCK_ZEROED : 0);
  return true;
}

bool place(const hugefirst_request& request, hugefirst_block& block, Dispatch& dispatch) noexcept {
  const Pages pages = pages_for(Policy{request.policy}, request.size, config.threshold_bytes);
  if (request.size <= max_small_bytes && request.alignment <= max_small_alignment) {
    return allocate_small(request, Policy{request.policy}.is_auto() ? Pages::normal : pages, block, dispatch);
  }
  return request.size <= max_block_bytes && request.alignment <= max_block_bytes &&
         large_blocks::allocate(request, pages, block, dispatch);
}

[[gnu::cold]] bool place_after_giving_back(const hugefirst_request& request, hugefirst_block& block,
                                           Dispatch& dispatch) noexcept {
  page_pool::purge(unlimited);
  if (std::exchange(this_thread.hit_limit, false)) heap::purge();
  if (place(request, block, dispatch)) return true;
  if (std::exchange(this_thread.hit_limit, false)) {
    static constinit WarnOnce warn_once;
    count(Space::host, Counter::limit_refusals);
    warn_once("HUGEFIRST_HOST_LIMIT refused ", Bytes{request.size}, ": ", Bytes{host_budget.used_bytes()}, " of ",
              Bytes{host_budget.limit_bytes()}, " are in use");
  }
  return false;
}

int allocate(void* /*context*/, hugefirst_request* request, hugefirst_block* block,
             const hugefirst_next* /*next*/) noexcept {
  Dispatch& dispatch = *this_thread.dispatch;
  const bool done = is_off ? allocate_off(*request, *block, dispatch)
                           : place(*request, *block, dispatch) || place_after_giving_back(*request, *block, dispatch);
  return done ? HUGEFIRST_OK : HUGEFIRST_ERROR_OUT_OF_MEMORY;
}

// The smallest request that the process's policy treats unlike jemalloc's usual arenas do.
std::size_t first_special_size(Policy policy) noexcept {
  if (policy.is_off()) return counts_small_blocks ? 0 : unlimited;
  std::size_t size = policy.is_p2p() ? page_bytes : max_small_bytes + 1;
  if (policy.page_rule() == PageRule::huge_first && config.threshold_bytes < size) size = config.threshold_bytes + 1;
  return size;
}

}  // namespace

constinit const hugefirst_hook hook = built_in_hook(
    Space::host, allocate, [](void*, hugefirst_block* block, const hugefirst_next*) { release(block->address); });

void start() noexcept {
  const Policy policy = config.policy(Space::host);
  is_off = policy.is_off();
  counts_small_blocks = config.reports();
  fast_path::set_limit(fast_path::Reason::policy, first_special_size(policy));
  if (is_off) {
    if (config.host_limit.is_set()) warn("HUGEFIRST_HOST_LIMIT has no effect while the host policy is off");
    if (config.settle != Settle::pageable) warn("HUGEFIRST_SETTLE has no effect while the host policy is off");
    return next_allocator::find_all();
  }
  if (config.host_limit.is_set()) host_budget.set_limit(config.host_limit.of(machine::memory_bytes()));
  heap::usual_kind = policy.page_rule() == PageRule::huge_only ? heap::Kind::huge : heap::Kind::normal;
  heap::binds_threads = heap::usual_kind == heap::Kind::huge || host_budget.is_limited();
  settled::give_back = large_blocks::give_back;
  small_heap::follows_density = policy.is_auto();
  helper::reset();
  jemalloc::start();
  if (counts_small_blocks) heap::start_counting();
}

void open_fast_path() noexcept {
  const auto path = [](bool is_short) { return is_short ? fast_path::Path::direct : fast_path::Path::indirect; };
  const bool frees_directly = !is_off && !counts_small_blocks;
  heap::is_direct = frees_directly && !heap::binds_threads;
  if (heap::is_direct) {
    direct_policy = config.policy(Space::host);
    direct_bytes = std::min(first_special_size(direct_policy), min_self_aligned_bytes);
  }
  const bool sees_every_call = trace::is_on && trace::sampler::limit_bytes == 0;
  fast_path::open(heap::is_direct && trace::is_on ? fast_path::Path::sampled : path(heap::is_direct),
                  path(frees_directly && !sees_every_call));
}

void restart_in_child() noexcept {
  fills::forget_all();
  helper::reset();
}

Malloc direct_malloc_for_thread() noexcept {
  if (counts_small_blocks || host_budget.is_limited() || trace::is_on) return nullptr;
  return is_off ? next_allocator::malloc.get() : this_thread.is_bound ? hf_je_malloc : nullptr;
}

void release_outside_heap(void* block) noexcept {
  if (is_off) {
    count_foreign(block, remove_bytes);
    return next_allocator::free.get()(block);
  }
  if (Granule* const granule = page_map::find_block(block)) return large_blocks::release(block, *granule);
  static constinit WarnOnce warn_once;
  warn_once("free() was given a pointer that is not a live block of ours; it is left alone");
}

std::size_t usable_size(void* block) noexcept {
  if (is_off) return next_allocator::usable_size.get()(block);
  switch (page_map::use_of(block)) {
    case Granule::Use::none:
      return 0;
    case Granule::Use::block:
      return page_map::at(block).usable_bytes();
    default:
      return hf_je_malloc_usable_size(block);
  }
}

int trim(std::size_t pad) noexcept {
  if (is_off) return next_allocator::trim.get()(pad);
  const std::size_t before = heap::usage().held_bytes;
  heap::purge();
  return page_pool::purge(unlimited) != 0 || heap::usage().held_bytes < before ? 1 : 0;
}

struct mallinfo2 info() noexcept {
  if (is_off) return next_allocator::info.get()();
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
