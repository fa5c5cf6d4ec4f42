# The promises that make the library safe inside any program, judged from outside it.
add_executable(call_scenarios
  every_call.cpp marks.cpp modes.cpp page_changes.cpp watch.cpp
  background_thread.cpp clean_blocks.cpp descriptors.cpp inherited_limits.cpp kernels_answers.cpp mistakes.cpp
  no_side_effects.cpp two_heaps.cpp waiting.cpp
  interrupted_threads.cpp stopped_threads.cpp sequence_steps.cpp sequence_region.cpp random_sequences.cpp)
target_link_libraries(call_scenarios PRIVATE test_scenario -pthread ${CMAKE_DL_LIBS})
discover_scenarios(calls call_scenarios "")

foreach(module heap_module ifunc_module mallocx_module waiting_module)
  add_library(${module} MODULE programs/${module}.c)
  set_target_properties(${module} PROPERTIES PREFIX "")
  target_compile_options(${module} PRIVATE -fno-builtin)
  add_dependencies(call_scenarios ${module})
endforeach()

# The loader would not let libc itself use that free.
target_link_options(ifunc_module PRIVATE -nostdlib)

add_executable(plain_program programs/plain_program.c)
target_compile_options(plain_program PRIVATE -fno-builtin)
add_dependencies(call_scenarios plain_program)

# This jemalloc is the system's, and so needs the system's glibc.
file(GLOB system_jemalloc /usr/lib/*/libjemalloc.so /usr/lib64/libjemalloc.so)
if(system_jemalloc AND NOT CMAKE_CROSSCOMPILING)
  add_executable(jemalloc_loader programs/jemalloc_loader.c)
  target_link_libraries(jemalloc_loader PRIVATE ${system_jemalloc} ${CMAKE_DL_LIBS})
  set_target_properties(jemalloc_loader PROPERTIES LINK_OPTIONS "LINKER:--allow-shlib-undefined,--no-as-needed")
  add_dependencies(call_scenarios jemalloc_loader)
endif()
