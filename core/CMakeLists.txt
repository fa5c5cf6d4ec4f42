add_library(hugefirst_core STATIC
  launcher.cpp options.cpp policy.cpp rule.cpp settings.cpp size.cpp statistics_json.cpp summary.cpp text.cpp)
target_include_directories(hugefirst_core PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(hugefirst_core PUBLIC HUGEFIRST_VERSION="${PROJECT_VERSION}")
target_compile_options(hugefirst_core PRIVATE $<TARGET_PROPERTY:hugefirst_guest,INTERFACE_COMPILE_OPTIONS>)
target_link_libraries(hugefirst_core PUBLIC hugefirst_headers)
