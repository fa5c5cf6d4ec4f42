target_sources(hugefirst_library PRIVATE
  chain.cpp links.cpp registry.cpp routes.cpp
  backing/block_table.cpp backing/caller.cpp backing/counters.cpp backing/gate.cpp backing/loader.cpp
  backing/pages.cpp backing/settled.cpp backing/thread_state.cpp
  backing/trace/compressor.cpp backing/trace/file.cpp backing/frame_rule.cpp backing/trace/identity.cpp
  backing/trace/lane.cpp backing/trace/modules.cpp backing/trace/recorder.cpp backing/trace/sampler.cpp
  backing/trace/unwinder.cpp
  host/extents.cpp host/heap.cpp host/host_hook.cpp host/huge_share.cpp host/hugetlb_fork.cpp host/jemalloc.cpp
  host/large_blocks.cpp host/page_pool.cpp
  host/auto/auto_blocks.cpp host/auto/density.cpp host/auto/fills.cpp host/auto/helper.cpp host/auto/sites.cpp
  host/auto/small_heap.cpp
  rules/rules_hook.cpp)

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst_library PRIVATE
    backing/contexts.cpp backing/driver.cpp backing/driver_blocks.cpp backing/pin_budget.cpp backing/pinning.cpp
    backing/quiet.cpp
    device/cache.cpp device/device_hook.cpp device/devices.cpp device/p2p.cpp
    device/plain_blocks.cpp device/virtual_memory.cpp
    pinned/cache.cpp pinned/pinned_hook.cpp pinned/shared_pages.cpp)
endif()

if(NOT HUGEFIRST_SANITIZERS)
  add_subdirectory(plugins)
endif()
