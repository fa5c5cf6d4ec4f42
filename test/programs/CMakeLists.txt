# What the scenarios start and load.
function(add_module name source)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE hugefirst_headers)
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

add_module(watcher watcher.cpp)
add_module(sdk_form sdk_form.cpp)
add_module(deep_plugin deep_plugin.cpp)
target_compile_options(deep_plugin PRIVATE -fno-builtin)
add_module(thread_local_plugin thread_local_plugin.cpp)
add_module(lookup_plugin lookup_plugin.c)
add_module(wrapping_preload wrapping_preload.c)
add_module(quota_keeper quota_keeper.c)
add_module(large_static large_static.c)
add_module(short_mremap short_mremap.c)
foreach(fault 1 2 3)
  add_module(broken_${fault} broken_plugin.c)
  target_compile_definitions(broken_${fault} PRIVATE FAULT=${fault})
endforeach()

# The manual's examples, which also show that the headers are plain C99.
add_module(guard_bytes "${PROJECT_SOURCE_DIR}/examples/guard_bytes.c")
add_executable(explicit_policy "${PROJECT_SOURCE_DIR}/examples/explicit_policy.c")
target_link_libraries(explicit_policy PRIVATE hugefirst::hugefirst)
target_compile_options(guard_bytes PRIVATE -pedantic-errors -Wno-unused-parameter)
target_compile_options(explicit_policy PRIVATE -pedantic-errors)

add_library(early_library SHARED early_library.c)
add_executable(early_program early_program.c)
target_link_libraries(early_program PRIVATE early_library)

add_executable(locking_program locking_program.c)
target_compile_options(locking_program PRIVATE -fno-builtin)

add_executable(careful_program careful_program.c)
target_link_libraries(careful_program PRIVATE hugefirst_headers)
target_compile_options(careful_program PRIVATE -fno-builtin)
target_link_options(careful_program PRIVATE ${weak_imports})

# The loader does not expand $ORIGIN for a privileged program.
add_executable(privileged privileged.c)
target_link_libraries(privileged PRIVATE hugefirst::hugefirst)
set_target_properties(privileged PROPERTIES BUILD_RPATH_USE_ORIGIN OFF)

# It is the system's, and so needs the system's glibc.
if(NOT CMAKE_CROSSCOMPILING)
  add_executable(with_jemalloc with_jemalloc.c)
  file(GLOB system_jemalloc /usr/lib/*/libjemalloc.so /usr/lib64/libjemalloc.so)
  target_link_libraries(with_jemalloc PRIVATE ${system_jemalloc})
  set_target_properties(with_jemalloc PROPERTIES LINK_OPTIONS LINKER:--allow-shlib-undefined)
  target_compile_options(with_jemalloc PRIVATE -fno-builtin)
endif()

add_executable(leaky leaky.c)
target_compile_options(leaky PRIVATE -fno-builtin)
target_link_options(leaky PRIVATE -no-pie)

add_executable(own_malloc own_malloc.c)
add_executable(static_program own_malloc.c)
target_compile_options(own_malloc PRIVATE -fno-builtin)
target_compile_options(static_program PRIVATE -fno-builtin)
target_link_options(static_program PRIVATE -static)

execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.so.6
                OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
configure_file("${cxx_runtime}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/own-runtime/libstdc++.so.6" COPYONLY)
foreach(program static_libstdcxx rpath_libstdcxx)
  add_executable(${program} own_runtime.cpp)
  target_compile_options(${program} PRIVATE -O0 -fsized-deallocation $<$<CXX_COMPILER_ID:GNU>:-Wno-sized-deallocation>)
endforeach()
target_link_options(static_libstdcxx PRIVATE -static-libstdc++)
set_target_properties(rpath_libstdcxx PROPERTIES BUILD_RPATH "$ORIGIN/own-runtime")
