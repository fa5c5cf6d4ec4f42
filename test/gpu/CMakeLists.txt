# These are linked against the test driver and do not remember where it is, so they take whichever libcuda.so.1 they find.
add_executable(gpu_scenarios
  device_cache.cpp device_groups.cpp device_hooks.cpp device_limits.cpp device_policies.cpp driver_answers.cpp
  failing_driver.cpp fitting.cpp pin_on_copy.cpp pinned_blocks.cpp random_calls.cpp routes_in.cpp settling.cpp traced.cpp waits.cpp)
target_link_libraries(gpu_scenarios PRIVATE test_scenario fake_cuda)
set_target_properties(gpu_scenarios PROPERTIES SKIP_BUILD_RPATH ON)
discover_scenarios(gpu gpu_scenarios "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/fake-cuda")

add_executable(namesake_opener namesake.c)
foreach(kind variables stub weak hook hooked)
  string(TOUPPER ${kind} macro)
  add_library(namesake_${kind} SHARED namesake.c)
  target_compile_definitions(namesake_${kind} PRIVATE ${macro})
  target_compile_options(namesake_${kind} PRIVATE -fvisibility=default -fsemantic-interposition -fno-inline)
  if(NOT kind STREQUAL hook)
    add_executable(links_${kind} namesake.c)
    target_link_libraries(links_${kind} PRIVATE -Wl,--no-as-needed namesake_${kind})
  endif()
endforeach()
target_link_libraries(namesake_hooked PRIVATE namesake_hook fake_cuda)
target_compile_definitions(links_variables PRIVATE COPIES_VARIABLE)
set_target_properties(namesake_hooked links_hooked links_stub links_variables links_weak PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")

foreach(release known unknown)
  add_library(c10_cuda_${release} SHARED tensor_pool.c)
  target_compile_definitions(c10_cuda_${release} PRIVATE POOL $<$<STREQUAL:${release},unknown>:UNKNOWN_RELEASE>)
  target_compile_options(c10_cuda_${release} PRIVATE -fvisibility=default -fsemantic-interposition -fno-inline)
  add_executable(uses_${release}_pool tensor_pool.c)
  target_link_libraries(uses_${release}_pool PRIVATE c10_cuda_${release} fake_cuda)
endforeach()

add_executable(packet_ring "${PROJECT_SOURCE_DIR}/examples/packet_ring.c")
target_link_libraries(packet_ring PRIVATE hugefirst::hugefirst fake_cuda)
set_target_properties(packet_ring PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")

if(HUGEFIRST_NVCC AND HUGEFIRST_COMMAND AND NOT CMAKE_CROSSCOMPILING)
  set(thrust_loop "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/thrust_loop")
  # For one architecture, with PTX that the driver compiles for later ones.
  add_custom_command(
    OUTPUT "${thrust_loop}"
    COMMAND "${HUGEFIRST_NVCC}" -O2 -std=c++17 -arch=sm_75 -cudart static -o "${thrust_loop}"
            "${CMAKE_CURRENT_SOURCE_DIR}/thrust_loop.cu"
    DEPENDS thrust_loop.cu
    VERBATIM)
  add_custom_target(thrust_loop_program ALL DEPENDS "${thrust_loop}")
  set_target_properties(thrust_loop_program PROPERTIES NOT_IN_QUICK_TIER ON)
endif()
target_compile_definitions(gpu_scenarios PRIVATE WITH_THRUST_LOOP=$<TARGET_EXISTS:thrust_loop_program>)
