target_sources(hugefirst_parts PRIVATE
  allocator.cpp huge_share.cpp hugetlb_fork.cpp page_pool.cpp pages.cpp settled.cpp auto/auto_blocks.cpp
  auto/density.cpp auto/fills.cpp auto/helper.cpp auto/sites.cpp auto/small_heap.cpp large/blocks.cpp small/extents.cpp
  small/heap.cpp small/jemalloc.cpp)
