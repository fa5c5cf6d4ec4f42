find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(PkgConfig REQUIRED)
if(HUGEFIRST_STATIC_LIBDW)
  add_library(PkgConfig::libdw INTERFACE IMPORTED)
  target_link_libraries(PkgConfig::libdw INTERFACE ${HUGEFIRST_STATIC_LIBDW})
else()
  pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)
endif()
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

add_compile_options($<$<CONFIG:RelWithDebInfo>:-g1>)

add_library(hugefirst_trace STATIC
  common/runs.cpp
  trace/analyser.cpp trace/debug_file.cpp trace/job.cpp trace/job_peak.cpp trace/moment.cpp trace/name_sources.cpp
  trace/names.cpp trace/region_choice.cpp trace/replay.cpp trace/stored_names.cpp trace/symbols.cpp
  trace/trace_file.cpp)
target_link_libraries(hugefirst_trace
  PUBLIC hugefirst_os fmt::fmt-header-only tsl::robin_map PRIVATE nlohmann_json::nlohmann_json PkgConfig::libdw "${ZSTD_ARCHIVE}" supc++)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 14)
  # It imagines overflows in fmt.
  target_compile_options(hugefirst_trace PUBLIC -Wno-array-bounds -Wno-stringop-overflow)
endif()

# Only reading events has to be fast, and the rest is slow to compile.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-Os>)

add_library(hugefirst_cli STATIC
  job/census.cpp job/cgroup.cpp job/cgroup_figure.cpp job/copies.cpp job/members.cpp job/node_record.cpp
  job/process_table.cpp job/sampler.cpp
  launch/child.cpp launch/preflight.cpp launch/preload.cpp launch/settings.cpp launch/signal_probe.cpp
  launch/timed_run.cpp
  statistics/files.cpp statistics/resident_peaks.cpp
  report/advice.cpp report/commands.cpp report/comparison.cpp report/condition.cpp report/document.cpp
  report/embedded.S report/folded.cpp report/gpus.cpp report/holders.cpp report/inputs.cpp report/names_command.cpp
  report/opening.cpp report/overview.cpp report/page.cpp report/page_stacks.cpp report/perfetto.cpp report/pprof.cpp
  report/regions.cpp report/site_list.cpp report/text.cpp
  run/folder.cpp run/node_watch.cpp run/records.cpp run/results.cpp run/run.cpp run/traces.cpp
  attach/attach.cpp attach/idle_traces.cpp attach/remote_process.cpp attach/staging.cpp
  top/live_processes.cpp top/prometheus.cpp top/top.cpp
  doctor/doctor.cpp doctor/gpu_test.cpp doctor/gpu_trials.cpp doctor/gpus.cpp doctor/host.cpp doctor/rdma.cpp
  doctor/settings.cpp doctor/shared_memory.cpp
  tune/faults.cpp tune/tune.cpp tune/verdict.cpp)
target_link_libraries(hugefirst_cli PUBLIC hugefirst_trace nlohmann_json::nlohmann_json)
target_include_directories(hugefirst_cli SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}" "${VERBS_INCLUDE_DIR}")
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
target_compile_definitions(hugefirst_cli PRIVATE HUGEFIRST_BIN_TO_LIB="${bin_to_lib}"
                           HUGEFIRST_WITH_CUDA=$<BOOL:${HUGEFIRST_WITH_CUDA}>)

include(../cmake/Page.cmake)
target_sources(hugefirst_cli PRIVATE ${page_parts})
set_source_files_properties(report/embedded.S PROPERTIES OBJECT_DEPENDS "${page_parts}" INCLUDE_DIRECTORIES "${page_folder}")

add_executable(hugefirst_command main.cpp)
if(HUGEFIRST_SANITIZERS)
  set_target_properties(hugefirst_command PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_link_libraries(hugefirst_command PRIVATE hugefirst_cli CLI11::CLI11)
target_link_options(hugefirst_command PRIVATE ${HUGEFIRST_COMMAND_LINK_OPTIONS}
                    LINKER:--export-dynamic-symbol=hugefirst_is_command)
set_target_properties(hugefirst_command PROPERTIES OUTPUT_NAME hugefirst)
