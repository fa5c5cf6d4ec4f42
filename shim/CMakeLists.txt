# hooks/CMakeLists.txt adds the rest of the library's sources.
add_library(hugefirst_library SHARED
  api.cpp dlsym.cpp entry.S exit.cpp fork.cpp hook_exports.cpp host_calls.cpp lane.cpp libc_symbols.cpp live.cpp
  madvise.cpp malloc_exports.cpp other_allocator.cpp single_thread.cpp plugins.cpp report.cpp settle_api.cpp start.cpp)
add_library(hugefirst::hugefirst ALIAS hugefirst_library)
target_link_libraries(hugefirst_library PUBLIC hugefirst_headers PRIVATE hugefirst_core hugefirst_guest jemalloc_private zstd::libzstd_static)
# The compiler must not take our malloc for the one that it knows.
target_compile_options(hugefirst_library PRIVATE -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free -ftls-model=initial-exec)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
if(HUGEFIRST_SANITIZERS)
  set(exports "${PROJECT_SOURCE_DIR}/test/stress/exports.map")
endif()
target_link_options(hugefirst_library PRIVATE
  "LINKER:--version-script=${exports}" LINKER:-Bsymbolic-functions LINKER:-z,defs
  LINKER:-z,nodelete
  # This gathers the small variables away from the large buffers, so start-up touches fewer pages.
  LINKER:--sort-section=alignment)
set_target_properties(hugefirst_library PROPERTIES OUTPUT_NAME hugefirst LINK_DEPENDS "${exports}")

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst_library PRIVATE cuda/cuda.cpp cuda/exports.cpp cuda/resolver.cpp cuda/trips.cpp)
  target_link_libraries(hugefirst_library PRIVATE cuda_header)
else()
  target_sources(hugefirst_library PRIVATE no_cuda.cpp)
endif()
