set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
# Tests are compiled often and run briefly.
add_compile_options(-g1 $<$<NOT:$<CONFIG:Debug>>:-O1>)

add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${HUGEFIRST_TEST_LINK_OPTIONS}>")

add_library(test_process STATIC harness/process.cpp)
target_include_directories(test_process PUBLIC "${PROJECT_SOURCE_DIR}")
add_executable(ask_machine harness/ask_machine.c)
target_compile_options(ask_machine PRIVATE -fno-sanitize=all)
add_dependencies(test_process ask_machine)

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
add_library(test_catch STATIC EXCLUDE_FROM_ALL harness/catch_status.cpp)
target_link_libraries(test_catch PUBLIC test_process)
target_link_options(test_catch INTERFACE LINKER:--wrap=main)
# Debian's ready-built main needs Debian's glibc.
if(Catch2_VERSION VERSION_LESS 3 AND (CMAKE_TOOLCHAIN_FILE OR NOT TARGET Catch2::Catch2WithMain))
  add_library(test_catch_main STATIC EXCLUDE_FROM_ALL harness/catch_main.cpp)
  target_compile_options(test_catch_main PRIVATE -O0 -g0 -fno-sanitize=all)
  target_link_libraries(test_catch_main PUBLIC Catch2::Catch2)
  target_link_libraries(test_catch PUBLIC test_catch_main)
else()
  target_link_libraries(test_catch PUBLIC Catch2::Catch2WithMain)
endif()
# Catch2 2 would pass when no test has the name.
if(Catch2_VERSION VERSION_LESS 3)
  set(catch_arguments --warn NoTests)
endif()

# Has CTest make a call of one of the functions in list_tests.cmake when it starts.
function(call_in_ctest target call)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.cmake")
  file(GENERATE OUTPUT "${script}" CONTENT "include([[${PROJECT_SOURCE_DIR}/test/harness/list_tests.cmake]])\n${call}\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

function(discover_scenarios prefix target environment)
  call_in_ctest(${target} "add_scenarios(${prefix} [[$<TARGET_FILE:${target}>]] [[${environment}]])")
endfunction()

function(discover_catch_tests prefix target)
  catch_discover_tests(${target} TEST_PREFIX ${prefix}. TEST_LIST ${target}_names EXTRA_ARGS ${catch_arguments})
  call_in_ctest(${target} "sort_into_tiers(${prefix} \${${target}_names})")
endfunction()

# The target `quick_tier` is `all` without the targets that have the property NOT_IN_QUICK_TIER.
function(add_to_quick_tier folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  list(REMOVE_ITEM targets quick_tier)
  foreach(target IN LISTS targets)
    get_target_property(is_excluded ${target} EXCLUDE_FROM_ALL)
    get_target_property(is_left_out ${target} NOT_IN_QUICK_TIER)
    if(NOT is_excluded AND NOT is_left_out)
      add_dependencies(quick_tier ${target})
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    add_to_quick_tier("${inner}")
  endforeach()
endfunction()
add_custom_target(quick_tier)
cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL add_to_quick_tier "${PROJECT_SOURCE_DIR}")

if(HUGEFIRST_WITH_CUDA)
  add_subdirectory(fake_cuda)
endif()
add_subdirectory(stress)

# The folders below mirror the source's. A NAME_test.cpp in them is Catch2's, and the other files hold scenarios.
if(NOT HUGEFIRST_SANITIZERS)
  add_executable(host_scenarios
    host/auto_policy.cpp host/failing_calls.cpp host/host_policies.cpp host/large_blocks.cpp host/locking.cpp
    host/background_thread.cpp host/idle_memory.cpp host/odd_habits.cpp host/reuse.cpp host/tight_memory.cpp
    host/mapped_memory.cpp host/mapping_calls.cpp host/memory_bounds.cpp host/memory_back.cpp host/shared_memory.cpp
    hooks/both_paths.cpp hooks/hook_chain.cpp hooks/plugins_and_rules.cpp
    shim/confinement.cpp shim/host_api.cpp shim/loader_scopes.cpp shim/malloc_family.cpp shim/process_life.cpp)
  target_link_libraries(host_scenarios PRIVATE test_scenario)
  target_compile_definitions(host_scenarios PRIVATE IS_CROSS_BUILD=$<BOOL:${CMAKE_CROSSCOMPILING}>)
  discover_scenarios(host host_scenarios "")
  add_subdirectory(programs)
  add_subdirectory(calls)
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
  host/density_test.cpp host/medium_test.cpp host/page_pool_test.cpp host/ranges_test.cpp
  gpu/block_cache_test.cpp
  hooks/rules_test.cpp
  cli/smaps_test.cpp cli/statistics_test.cpp cli/trace_test.cpp cli/verdict_test.cpp)
target_link_libraries(unit_tests PRIVATE hugefirst_parts test_catch hugefirst_cli)
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Nothing here starts a trace, and the optimiser warns of what would happen if one were written all the same.
  target_link_options(unit_tests PRIVATE -flto=auto
                      "$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow;-Wno-stringop-overread>")
endif()
target_compile_options(unit_tests PRIVATE -Og)
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
discover_catch_tests(unit unit_tests)
add_subdirectory(fuzz)
if(HUGEFIRST_SANITIZERS)
  return()
endif()

# Most of these need a machine that only scripts/guests has.
add_executable(machine_scenarios host/nodes.cpp host/page_sizes.cpp host/scarcity.cpp)
target_link_libraries(machine_scenarios PRIVATE test_scenario)
discover_scenarios(machine machine_scenarios "")

add_executable(command_tests
  layers_test.cpp harness/verdicts_test.cpp shim/library_test.cpp shim/real_programs_test.cpp
  cli/cluster_test.cpp cli/doctor_test.cpp cli/job_test.cpp cli/killed_test.cpp cli/run_test.cpp cli/site_test.cpp cli/top_test.cpp
  cli/tune_test.cpp)
target_link_libraries(command_tests PRIVATE test_catch)
target_compile_options(command_tests PRIVATE -Og)
target_compile_definitions(command_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           WITH_CUDA=$<BOOL:${HUGEFIRST_WITH_CUDA}> CUDA_HEADER="${CUDA_INCLUDE_DIR}/cuda.h"
                           CTEST="${CMAKE_CTEST_COMMAND}")
discover_catch_tests(command command_tests)

add_executable(bad_scenarios harness/bad_scenarios.cpp)
target_link_libraries(bad_scenarios PRIVATE test_scenario)

add_library(fake_verbs SHARED cli/fake_verbs.c)
set_target_properties(fake_verbs PROPERTIES
  OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake-verbs")

add_subdirectory(trace)

if(NOT CMAKE_TOOLCHAIN_FILE)
  file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
  foreach(file IN LISTS python_tests)
    string(REGEX REPLACE ".*/test_(.*)\\.py" "python.\\1" name "${file}")
    add_test(NAME ${name} COMMAND /usr/bin/python3 -B -m pytest -q -rs -p no:cacheprovider "${file}")
    set_tests_properties(${name} PROPERTIES LABELS slow ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
endif()
