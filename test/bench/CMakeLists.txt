add_compile_options(-O2)

foreach(name micro habit mapping_habit random_program)
  add_executable(${name} workloads/${name}.cpp)
endforeach()

add_library(pass_through MODULE pass_through.c)
target_link_libraries(pass_through PRIVATE hugefirst_headers)
set_target_properties(pass_through PROPERTIES PREFIX "")

if(HUGEFIRST_WITH_CUDA)
  foreach(name device_pairs loader pinned_speed)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE fake_cuda hugefirst_headers)
    target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
    target_link_options(${name} PRIVATE ${weak_imports})
    set_target_properties(${name} PROPERTIES SKIP_BUILD_RPATH ON)
  endforeach()
endif()
