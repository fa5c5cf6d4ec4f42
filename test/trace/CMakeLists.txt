add_executable(trace_subjects server.cpp subjects.cpp)
target_link_libraries(trace_subjects PRIVATE test_scenario)
target_compile_options(trace_subjects PRIVATE -g2 -Wno-use-after-free)

function(add_traced_module target name size)
  add_library(${target} MODULE module.c)
  target_compile_definitions(${target} PRIVATE NAME=${name} SIZE=${size})
  set_target_properties(${target} PROPERTIES PREFIX "")
endfunction()

add_traced_module(module_one one 1001)
add_traced_module(module_two two 1002)
add_traced_module(module_one_without_id one 1001)
target_link_options(module_one_without_id PRIVATE LINKER:--build-id=none)

add_executable(false_python false_python.c)
set_target_properties(false_python PROPERTIES ENABLE_EXPORTS ON)

target_sources(command_tests PRIVATE limit_test.cpp recording_test.cpp report_test.cpp resident_test.cpp)
target_link_libraries(command_tests PRIVATE hugefirst_cli)
