// Where malloc and free go when the thread's cache cannot serve them. cmake/jemalloc/4-misses.patch calls these.
#include <cerrno>

#include "host/malloc/heap.hpp"
#include "runtime/config.hpp"
#include "trace/recorder.hpp"

using namespace hf;

namespace {

[[gnu::cold, gnu::noinline]] void* try_again_or_fail(std::size_t size) noexcept {
  heap::purge();
  if (void* const block = heap::allocate_past_cache(size)) return block;
  errno = ENOMEM;
  if (this_thread.is_reentrant) return nullptr;
  // The entry has counted it as a success.
  if (counts_small_blocks) count(Space::host, Counter::allocations, UINT64_MAX);
  count(Space::host, Counter::failures);
  if (trace::is_on) {
    trace::note_failure({.space = HUGEFIRST_HOST, .policy = config.policy(Space::host).value}, size,
                        HUGEFIRST_ERROR_OUT_OF_MEMORY);
  }
  return nullptr;
}

}  // namespace

extern "C" {

void* hugefirst_heap_malloc_missed(std::size_t size) {
  void* const block = heap::allocate_past_cache(size);
  if (block == nullptr) return try_again_or_fail(size);
  if (size > max_small_bytes && !counts_small_blocks && !this_thread.is_reentrant) count_small_allocation();
  return block;
}

void hugefirst_heap_free_missed(void* block) {
  if (block != nullptr) heap::release_past_cache(block);
}

}  // extern "C"
