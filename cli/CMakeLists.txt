find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

add_compile_options($<$<CONFIG:RelWithDebInfo>:-g1>)

add_library(hugefirst_trace STATIC
  trace/analysis.cpp trace/debug_file.cpp trace/job.cpp trace/names.cpp trace/replay.cpp trace/symbols.cpp
  trace/trace_file.cpp)
target_link_libraries(hugefirst_trace
  PUBLIC hugefirst_core fmt::fmt-header-only tsl::robin_map PRIVATE PkgConfig::libdw zstd::libzstd_static)

# Only reading events has to be fast, and the rest is slow to compile.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-Os>)

add_library(hugefirst_cli STATIC
  child.cpp preflight.cpp run.cpp statistics_files.cpp witness.cpp
  report/advice.cpp report/commands.cpp report/comparison.cpp report/condition.cpp report/document.cpp report/embedded.S
  report/folded.cpp report/page.cpp report/perfetto.cpp report/pprof.cpp report/site_list.cpp report/text.cpp)
target_link_libraries(hugefirst_cli PUBLIC hugefirst_trace nlohmann_json::nlohmann_json)
target_include_directories(hugefirst_cli SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")

set(page_parts report/page.css report/page.html report/page.js ../third_party/charts.min.css ../third_party/charts.min.js)
list(TRANSFORM page_parts PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_source_files_properties(report/embedded.S PROPERTIES OBJECT_DEPENDS "${page_parts}")

add_executable(hugefirst_command main.cpp)
target_link_libraries(hugefirst_command PRIVATE hugefirst_cli CLI11::CLI11)
set_target_properties(hugefirst_command PROPERTIES OUTPUT_NAME hugefirst)
