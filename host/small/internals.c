#include "host/small/internals.h"

// clang-format off
#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/jemalloc_internal_includes.h"
// clang-format on

void free_default(void* block);

static void* nothing(size_t size) {
  (void)size;
  return NULL;
}

void* hf_je_take_cached(size_t size) { return imalloc_fastpath(size, nothing); }
void* hf_je_malloc_past_cache(size_t size) { return hf_je_mark_live(malloc_default(size)); }
void hf_je_free_past_cache(void* block) { free_default(block); }

size_t hf_je_quick_size(const void* block) {
  emap_alloc_ctx_t found;
  if (emap_alloc_ctx_try_lookup_fast(tsd_get(false), &arena_emap_global, block, &found) || !found.slab) return 0;
  const bool is_aligned = ((uintptr_t)block & hugefirst_heap_alignment_masks[found.szind]) == 0;
  return is_aligned && HUGEFIRST_KEY_IN(block) != HUGEFIRST_KEY_FOR(block) ? sz_index2size(found.szind) : 0;
}

uintptr_t hugefirst_heap_secret, hugefirst_heap_alignment_masks[SC_NBINS];

// A slab starts on a page, so a block is aligned to every power of two up to that which divides its size.
void hf_je_start_checks(size_t secret) {
  hugefirst_heap_secret = secret | (size_t)1 << 63U;
  for (szind_t i = 0; i < SC_NBINS; ++i)
    hugefirst_heap_alignment_masks[i] = (sz_index2size(i) - 1) & ~sz_index2size(i) & PAGE_MASK;
}

static size_t live_size(const void* block, bool* is_in_slab) {
  emap_full_alloc_ctx_t found;
  tsd_t* const thread = tsd_get(false);
  if (emap_full_alloc_ctx_try_lookup(tsd_fast(thread) ? tsd_tsdn(thread) : TSDN_NULL, &arena_emap_global, block,
                                     &found) ||
      found.edata == NULL || found.szind >= SC_NSIZES) {
    return 0;
  }
  const size_t size = sz_index2size(found.szind), offset = (uintptr_t)block - (uintptr_t)edata_addr_get(found.edata);
  *is_in_slab = found.slab;
  if (!found.slab) return offset == 0 && edata_state_get(found.edata) == extent_state_active ? size : 0;
  return (uint32_t)offset % (uint32_t)size == 0 && HUGEFIRST_KEY_IN(block) != HUGEFIRST_KEY_FOR(block) ? size : 0;
}

size_t hf_je_live_size(const void* block) {
  bool is_in_slab = false;
  return live_size(block, &is_in_slab);
}

// A block that is not in a slab is not cached, and its page may be one that the program has protected.
size_t hf_je_mark_freed(void* block) {
  bool is_in_slab = false;
  const size_t size = live_size(block, &is_in_slab);
  if (size != 0 && is_in_slab) HUGEFIRST_KEY_IN(block) = HUGEFIRST_KEY_FOR(block);
  return size;
}

void* hf_je_mark_live(void* block) {
  if (block != NULL) HUGEFIRST_KEY_IN(block) = 0;
  return block;
}

const void* hf_je_allocated_total(void) { return tsd_thread_allocatedp_get_unsafe(tsd_get(false)); }
const void* hf_je_freed_total(void) { return tsd_thread_deallocatedp_get_unsafe(tsd_get(false)); }

bool hf_je_enlarge_cache(void) {
  tsd_t* const thread = tsd_get(false);
  if (!tsd_fast(thread)) return false;
  tcache_cleanup(thread);
  hugefirst_heap_has_full_cache = true;
  if (!tsd_tcache_data_init(thread)) return true;
  memset(tsd_tcachep_get(thread)->bins, 0, sizeof tsd_tcachep_get(thread)->bins);
  tsd_tcache_enabled_set(thread, false);
  tsd_slow_update(thread);
  return false;
}

// See cmake/jemalloc/9-short-threads.patch. Only lean caches are kept, so these hold at most a few hundred KiB.
static struct {
  uint32_t mutex;
  unsigned count;
  tcache_t caches[4];
  tcache_slow_t slow_parts[4];
} left;

bool hugefirst_heap_leave_cache(const tcache_t* cache) {
  if (hugefirst_heap_has_full_cache || !hugefirst_heap_try_lock(&left.mutex)) return false;
  const bool has_room = left.count < sizeof left.caches / sizeof *left.caches;
  if (has_room) {
    left.slow_parts[left.count] = *cache->tcache_slow;
    left.caches[left.count++] = *cache;
  }
  hugefirst_heap_unlock(&left.mutex);
  return has_room;
}

bool hugefirst_heap_adopt_cache(tcache_t* cache, tcache_slow_t* slow_part) {
  if (hugefirst_heap_has_full_cache || !hugefirst_heap_try_lock(&left.mutex)) return false;
  const bool has_one = left.count != 0;
  if (has_one) {
    *cache = left.caches[--left.count];
    *slow_part = left.slow_parts[left.count];
    cache->tcache_slow = slow_part;
    slow_part->tcache = cache;
  }
  hugefirst_heap_unlock(&left.mutex);
  return has_one;
}

static pa_shard_t* pages_of(unsigned number) {
  arena_t* const arena = arena_get(TSDN_NULL, number, false);
  return arena != NULL && ehooks_are_default(arena_get_ehooks(arena)) ? &arena->pa_shard : NULL;
}

// They are made in order.
size_t hf_je_arena_count(void) {
  unsigned count = 0;
  while (count < narenas_auto && arena_get(TSDN_NULL, count, false) != NULL) ++count;
  return count;
}

size_t hf_je_active_bytes(unsigned arena) {
  pa_shard_t* const pages = pages_of(arena);
  return pages == NULL ? 0 : atomic_load_zu(&pages->nactive, ATOMIC_RELAXED) * PAGE;
}

// While the background thread cuts its step from a long extent, all of that is out of jemalloc's count. The others must
// still see it, or they would grow on top of it.
static _Atomic(pa_shard_t*) being_cut;
static _Atomic size_t bytes_before_cut;

size_t hf_je_dirty_bytes(unsigned arena) {
  pa_shard_t* const pages = pages_of(arena);
  if (pages == NULL) return 0;
  return pages == being_cut ? bytes_before_cut : ecache_npages_get(&pages->pac.ecache_dirty) * PAGE;
}

static edata_t* evict_step(pa_shard_t* pages, size_t step_bytes) {
  ehooks_t* const hooks = pac_ehooks_get(&pages->pac);
  ecache_t* const dirty = &pages->pac.ecache_dirty;
  if (step_bytes == SIZE_MAX) return ecache_evict(TSDN_NULL, &pages->pac, hooks, dirty, 0);
  bytes_before_cut = ecache_npages_get(dirty) * PAGE;
  being_cut = pages;
  edata_t* const extent = ecache_evict(TSDN_NULL, &pages->pac, hooks, dirty, 0);
  const size_t size = extent != NULL ? edata_size_get(extent) : 0;
  edata_t* const rest = size > step_bytes ? extent_split_wrapper(TSDN_NULL, &pages->pac, hooks, extent, step_bytes,
                                                                 size - step_bytes, false)
                                          : NULL;
  if (rest != NULL) ecache_dalloc(TSDN_NULL, &pages->pac, hooks, dirty, rest);
  being_cut = NULL;
  return extent;
}

size_t hf_je_purge(unsigned arena, size_t bytes, size_t step_bytes) {
  pa_shard_t* const pages = pages_of(arena);
  size_t done = 0;
  while (pages != NULL && done < bytes) {
    malloc_mutex_lock(TSDN_NULL, &pages->pac.decay_dirty.mtx);
    edata_t* const extent = evict_step(pages, step_bytes);
    malloc_mutex_unlock(TSDN_NULL, &pages->pac.decay_dirty.mtx);
    if (extent == NULL) break;
    done += edata_size_get(extent);
    extent_dalloc_wrapper(TSDN_NULL, &pages->pac, pac_ehooks_get(&pages->pac), extent);
  }
  return done;
}

void hf_je_before_fork(void) { jemalloc_prefork(); }
void hf_je_after_fork(bool is_child) { is_child ? jemalloc_postfork_child() : jemalloc_postfork_parent(); }
