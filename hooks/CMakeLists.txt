target_sources(hugefirst_parts PRIVATE
  caller.cpp chain.cpp deferred_destructors.cpp fast_path.cpp hook_exports.cpp host.cpp links.cpp plugin_loader.cpp
  plugin_rows.cpp registry.cpp release_chains.cpp rules.cpp)

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst_parts PRIVATE
    cuda.cpp)
endif()

if(NOT HUGEFIRST_SANITIZERS)
  add_subdirectory(plugins)
endif()
