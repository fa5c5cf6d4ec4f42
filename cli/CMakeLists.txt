find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

set(trace_sources
  trace/analysis.cpp trace/debug_file.cpp trace/job.cpp trace/names.cpp trace/replay.cpp trace/symbols.cpp
  trace/trace_file.cpp)
set(other_sources
  child.cpp preflight.cpp run.cpp statistics_files.cpp witness.cpp
  report/advice.cpp report/commands.cpp report/comparison.cpp report/condition.cpp report/document.cpp report/folded.cpp
  report/page.cpp report/perfetto.cpp report/pprof.cpp report/site_list.cpp report/text.cpp)
add_library(hugefirst_cli STATIC ${trace_sources} ${other_sources} report/embedded.S)
target_link_libraries(hugefirst_cli
  PUBLIC hugefirst_core fmt::fmt-header-only nlohmann_json::nlohmann_json tsl::robin_map
  PRIVATE PkgConfig::libdw zstd::libzstd_static)
target_include_directories(hugefirst_cli SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

# These share headers that take far longer to compile than they do. Only reading events has to be fast.
set_target_properties(hugefirst_cli PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${trace_sources} PROPERTIES UNITY_GROUP trace)
set_source_files_properties(${other_sources} PROPERTIES UNITY_GROUP other)

set(page_parts report/page.css report/page.html report/page.js ../third_party/charts.min.css ../third_party/charts.min.js)
list(TRANSFORM page_parts PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_source_files_properties(report/embedded.S PROPERTIES OBJECT_DEPENDS "${page_parts}")

add_executable(hugefirst_command main.cpp)
target_link_libraries(hugefirst_command PRIVATE hugefirst_cli CLI11::CLI11)
set_target_properties(hugefirst_command PROPERTIES OUTPUT_NAME hugefirst)
