target_sources(hugefirst_parts PRIVATE
  caller.cpp chain.cpp hook_exports.cpp lane.cpp links.cpp plugin_loader.cpp registry.cpp routes.cpp rules.cpp)

if(NOT HUGEFIRST_SANITIZERS)
  add_subdirectory(plugins)
endif()
