target_sources(hugefirst_parts PRIVATE
  allocator.cpp collapse.cpp foreign.cpp glibc_thresholds.cpp heap.cpp helper.cpp huge_share.cpp hugetlb_fork.cpp idle.cpp
  lock_all.cpp mapping_count.cpp memory_calls.cpp misses.cpp nodes.cpp page_changes.cpp page_pool.cpp pages.cpp remap.cpp settled.cpp
  upkeep.cpp
  density/budget.cpp density/call_site.cpp density/charges.cpp density/follower.cpp density/pagemap.cpp
  density/predictor.cpp density/probe.cpp density/ranges.cpp density/speculation.cpp density/table.cpp
  large/auto_blocks.cpp large/blocks.cpp large/growth.cpp large/prefault.cpp
  mappings/events.cpp mappings/fresh.cpp mappings/mappings.cpp mappings/share.cpp mappings/static_data.cpp
  medium/arena.cpp medium/chunks.cpp medium/granules.cpp medium/medium.cpp
  shared/follower.cpp shared/pages.cpp shared/segments.cpp
  small/caches.cpp small/extents.cpp small/internals.c small/jemalloc.cpp small/regions.cpp)
# It is a part of jemalloc, and is compiled as that is.
set_source_files_properties(small/internals.c TARGET_DIRECTORY hugefirst_parts PROPERTIES
  COMPILE_DEFINITIONS "_GNU_SOURCE;_REENTRANT" COMPILE_OPTIONS "-std=gnu11;-fno-sanitize=all")
