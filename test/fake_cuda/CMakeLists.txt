add_library(fake_cuda_objects OBJECT
  contexts.cpp copies.cpp devices.cpp heap.cpp memory.cpp newer.cpp pinned.cpp pointers.cpp resolver.cpp
  streams.cpp virtual_memory.cpp)
target_link_libraries(fake_cuda_objects PUBLIC cuda_header)
target_include_directories(fake_cuda_objects PRIVATE "${PROJECT_SOURCE_DIR}")

function(add_fake_driver target folder exports)
  add_library(${target} SHARED $<TARGET_OBJECTS:fake_cuda_objects>)
  # Like the real one, it binds its own symbols, or its resolver would return the preload's. It has no shared C++ runtime.
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports}"
                      -static-libstdc++)
  target_link_libraries(${target} INTERFACE cuda_header)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
endfunction()

add_fake_driver(fake_cuda fake-cuda exports.map)
add_fake_driver(fake_cuda_11 fake-cuda/old exports_cuda11.map)
add_fake_driver(fake_cuda_12 fake-cuda/12 exports_cuda12.map)

add_library(fake_nvml SHARED nvml.c)
target_link_options(fake_nvml PRIVATE LINKER:-Bsymbolic)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake-cuda")
