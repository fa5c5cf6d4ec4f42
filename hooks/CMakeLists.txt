target_sources(hugefirst_parts PRIVATE
  caller.cpp chain.cpp fast_path.cpp hook_exports.cpp links.cpp plugin_loader.cpp registry.cpp release_chains.cpp
  rules.cpp)

if(NOT HUGEFIRST_SANITIZERS)
  add_subdirectory(plugins)
endif()
