target_sources(hugefirst_parts PRIVATE
  block_cache.cpp group_share.cpp shared_pages.cpp)

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst_parts PRIVATE
    cuda/basic_blocks.cpp cuda/cache_keeper.cpp cuda/contexts.cpp cuda/device.cpp cuda/device_sync.cpp cuda/devices.cpp
    cuda/driver.cpp cuda/p2p.cpp cuda/pinned.cpp cuda/pinning.cpp cuda/pools.cpp cuda/virtual_memory.cpp)
endif()
