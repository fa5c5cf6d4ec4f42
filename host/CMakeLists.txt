target_sources(hugefirst_parts PRIVATE
  allocator.cpp collapse.cpp foreign.cpp heap.cpp huge_share.cpp hugetlb_fork.cpp idle.cpp memory_calls.cpp misses.cpp
  nodes.cpp page_changes.cpp page_pool.cpp pages.cpp remap.cpp settled.cpp upkeep.cpp
  auto/auto_blocks.cpp auto/density.cpp auto/fills.cpp auto/helper.cpp auto/pagemap.cpp auto/regrowth.cpp
  auto/sites.cpp auto/small_heap.cpp auto/trust.cpp
  large/blocks.cpp large/growth.cpp
  mappings/access.cpp mappings/events.cpp mappings/fresh.cpp mappings/loans.cpp mappings/mappings.cpp mappings/ranges.cpp
  mappings/share.cpp mappings/static_data.cpp mappings/watch.cpp
  medium/arena.cpp medium/chunks.cpp medium/granules.cpp medium/medium.cpp
  small/caches.cpp small/extents.cpp small/internals.c small/jemalloc.cpp)
# It is a part of jemalloc, and is compiled as that is.
set_source_files_properties(small/internals.c TARGET_DIRECTORY hugefirst_parts PROPERTIES
  COMPILE_DEFINITIONS "_GNU_SOURCE;_REENTRANT" COMPILE_OPTIONS "-std=gnu11;-fno-sanitize=all")
