target_sources(hugefirst_parts PRIVATE
  common/glibc_thresholds.cpp common/mapping_count.cpp common/nodes.cpp
  density/budget.cpp density/call_site.cpp density/charges.cpp density/follower.cpp density/pagemap.cpp
  density/predictor.cpp density/probe.cpp density/ranges.cpp density/speculation.cpp density/table.cpp
  pages/foreign.cpp pages/huge_share.cpp pages/hugetlb_fork.cpp pages/page_changes.cpp pages/page_pool.cpp
  pages/pages.cpp pages/settled.cpp
  small/caches.cpp small/extents.cpp small/internals.c small/jemalloc.cpp small/regions.cpp
  medium/arena.cpp medium/chunks.cpp medium/granules.cpp medium/medium.cpp
  shared/follower.cpp shared/pages.cpp shared/segments.cpp
  mappings/events.cpp mappings/fresh.cpp mappings/share.cpp
  background/idle.cpp background/prefault.cpp background/thread.cpp background/upkeep.cpp
  large/auto_blocks.cpp large/blocks.cpp large/growth.cpp
  calls/collapse.cpp calls/lock_all.cpp calls/mappings.cpp calls/memory_calls.cpp calls/remap.cpp
  calls/static_data.cpp
  malloc/allocator.cpp malloc/heap.cpp malloc/misses.cpp)
# It is a part of jemalloc, and is compiled as that is.
set_source_files_properties(small/internals.c TARGET_DIRECTORY hugefirst_parts PROPERTIES
  COMPILE_DEFINITIONS "_GNU_SOURCE;_REENTRANT" COMPILE_OPTIONS "-std=gnu11;-fno-sanitize=all")
