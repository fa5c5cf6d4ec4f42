// What we need of jemalloc beyond its interface. Only internals.c sees its private headers.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stddef.h>   // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif

// malloc and free in their two halves. The first gives null unless the thread's cache has a block.
void* hf_je_take_cached(size_t size);
void* hf_je_malloc_past_cache(size_t size);
void hf_je_free_past_cache(void* block);

// The size of a live block in a slab, if it can be told at once. Otherwise 0, whatever the pointer.
size_t hf_je_quick_size(const void* block);

// See cmake/jemalloc/8-double-free.patch. Once, before any block is freed.
void hf_je_start_checks(size_t secret);

// For any pointer into jemalloc's memory: the size of the live block that starts there, or 0.
size_t hf_je_live_size(const void* block);

// The same, and the block then counts as freed. And the reverse, for a block or null from mallocx.
size_t hf_je_mark_freed(void* block);
void* hf_je_mark_live(void* block);

// The thread's running totals of bytes. They are there even if jemalloc could not start.
const void* hf_je_allocated_total(void);
const void* hf_je_freed_total(void);

// Swaps the thread's lean cache for a full one. False if it has none, or gets none.
bool hf_je_enlarge_cache(void);

// Of the arenas without extent hooks. These use nothing thread-local, so a bare thread may call them.
size_t hf_je_arena_count(void);
size_t hf_je_active_bytes(unsigned arena);
size_t hf_je_dirty_bytes(unsigned arena);
size_t hf_je_purge(unsigned arena, size_t bytes, size_t step_bytes);

void hf_je_before_fork(void);
void hf_je_after_fork(bool is_child);

#ifdef __cplusplus
}
#endif
