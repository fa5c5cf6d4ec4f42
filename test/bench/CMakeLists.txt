add_compile_options(-O2)

add_executable(micro workloads/micro.cpp)

add_executable(compare compare.cpp)
target_link_libraries(compare PRIVATE test_process)

add_library(pass_through MODULE pass_through.c)
target_link_libraries(pass_through PRIVATE hugefirst_headers)
set_target_properties(pass_through PROPERTIES PREFIX "")

if(HUGEFIRST_WITH_CUDA)
  add_executable(device_pairs device_pairs.cpp)
  target_link_libraries(device_pairs PRIVATE fake_cuda)
  target_include_directories(device_pairs PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_options(device_pairs PRIVATE LINKER:-z,dynamic-undefined-weak)
  set_target_properties(device_pairs PROPERTIES SKIP_BUILD_RPATH ON)
endif()
