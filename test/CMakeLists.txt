set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
# Tests are compiled often and run briefly.
add_compile_options(-g1 $<$<NOT:$<CONFIG:Debug>>:-O1>)

add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${HUGEFIRST_TEST_LINK_OPTIONS}>")

add_library(test_process STATIC harness/process.cpp)
target_include_directories(test_process PUBLIC "${PROJECT_SOURCE_DIR}")

add_library(test_scenario STATIC harness/scenario.cpp harness/kernel.cpp)
target_link_libraries(test_scenario PUBLIC test_process hugefirst_headers)
target_compile_options(test_scenario PUBLIC -fno-builtin -fsized-deallocation)
# On aarch64 a weak import is always left to the loader.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(weak_imports LINKER:-z,dynamic-undefined-weak)
endif()
target_link_options(test_scenario INTERFACE ${weak_imports})

# Debian 12 has Catch2 2, and Ubuntu 24.04 has 3.
find_package(Catch2 REQUIRED)
include(Catch)
if(Catch2_VERSION VERSION_LESS 3)
  add_library(test_catch STATIC EXCLUDE_FROM_ALL harness/catch_main.cpp)
  target_compile_options(test_catch PRIVATE -O0 -g0 -fno-sanitize=all)
  target_link_libraries(test_catch PUBLIC Catch2::Catch2 test_process)
else()
  add_library(test_catch INTERFACE)
  target_link_libraries(test_catch INTERFACE Catch2::Catch2WithMain test_process)
endif()

function(discover_scenarios prefix target environment)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.cmake")
  file(GENERATE OUTPUT "${script}" CONTENT "include([[${PROJECT_SOURCE_DIR}/test/harness/list_scenarios.cmake]])
add_scenarios(${prefix} [[$<TARGET_FILE:${target}>]] [[${environment}]])\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

if(HUGEFIRST_WITH_CUDA)
  add_subdirectory(fake_cuda)
endif()
add_subdirectory(stress)

# The folders below mirror the source's. A NAME_test.cpp in them is Catch2's, and the other files hold scenarios.
if(NOT HUGEFIRST_SANITIZERS)
  add_executable(host_scenarios
    host/auto_policy.cpp host/failing_calls.cpp host/host_policies.cpp host/large_blocks.cpp host/locking.cpp
    host/helper_thread.cpp host/idle_memory.cpp host/odd_habits.cpp host/reuse.cpp host/tight_memory.cpp
    host/mapped_memory.cpp host/mapping_calls.cpp
    hooks/both_paths.cpp hooks/hook_chain.cpp hooks/plugins_and_rules.cpp
    shim/confinement.cpp shim/host_api.cpp shim/loader_scopes.cpp shim/malloc_family.cpp shim/process_life.cpp)
  target_link_libraries(host_scenarios PRIVATE test_scenario)
  discover_scenarios(host host_scenarios "")
  add_subdirectory(programs)
  add_subdirectory(bench)
  if(HUGEFIRST_WITH_CUDA)
    add_subdirectory(gpu)
  endif()
endif()
if(NOT HUGEFIRST_COMMAND)
  return()
endif()

add_executable(unit_tests
  core/option_test.cpp core/policy_test.cpp core/rule_test.cpp core/settings_test.cpp
  runtime/locks_test.cpp runtime/page_map_test.cpp
  host/auto_test.cpp host/medium_test.cpp host/page_pool_test.cpp host/ranges_test.cpp
  gpu/block_cache_test.cpp
  hooks/rules_test.cpp
  cli/statistics_test.cpp cli/trace_test.cpp cli/verdict_test.cpp)
target_link_libraries(unit_tests PRIVATE hugefirst_parts test_catch hugefirst_cli)
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Nothing here starts a trace, and the optimiser warns of what would happen if one were written all the same.
  target_link_options(unit_tests PRIVATE -flto=auto
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow;-Wno-stringop-overread>")
endif()
target_compile_options(unit_tests PRIVATE -Og)
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
catch_discover_tests(unit_tests TEST_PREFIX "unit.")
add_subdirectory(fuzz)
if(HUGEFIRST_SANITIZERS)
  return()
endif()

# Most of these need a machine that only scripts/guests has.
add_executable(machine_scenarios host/nodes.cpp host/page_sizes.cpp host/scarcity.cpp)
target_link_libraries(machine_scenarios PRIVATE test_scenario)
discover_scenarios(machine machine_scenarios "")

add_executable(command_tests
  layers_test.cpp shim/library_test.cpp shim/real_programs_test.cpp
  cli/cluster_test.cpp cli/doctor_test.cpp cli/killed_test.cpp cli/run_test.cpp cli/site_test.cpp cli/top_test.cpp
  cli/tune_test.cpp)
target_link_libraries(command_tests PRIVATE test_catch)
target_compile_options(command_tests PRIVATE -Og)
target_compile_definitions(command_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           WITH_CUDA=$<BOOL:${HUGEFIRST_WITH_CUDA}> CUDA_HEADER="${CUDA_INCLUDE_DIR}/cuda.h")
catch_discover_tests(command_tests TEST_PREFIX "command." PROPERTIES SKIP_REGULAR_EXPRESSION "the.rest.is.skipped")

add_library(fake_verbs SHARED cli/fake_verbs.c)
set_target_properties(fake_verbs PROPERTIES
  OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake-verbs")

add_subdirectory(trace)
