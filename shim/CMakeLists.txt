# hooks/CMakeLists.txt adds the rest of the library's sources.
add_library(hugefirst SHARED
  api.cpp entry.S exit.cpp fork.cpp host_calls.cpp malloc_exports.cpp plugins.cpp report.cpp start.cpp)
target_link_libraries(hugefirst PUBLIC hugefirst_headers PRIVATE hugefirst_core hugefirst_guest jemalloc_private)
# The compiler must not take our malloc for the one that it knows.
target_compile_options(hugefirst PRIVATE -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free -ftls-model=initial-exec)
target_link_options(hugefirst PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-Bsymbolic-functions LINKER:-z,defs
  LINKER:-z,nodelete)
set_target_properties(hugefirst PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst PRIVATE cuda/cuda.cpp cuda/exports.cpp cuda/resolver.cpp cuda/trips.cpp)
  target_compile_definitions(hugefirst PRIVATE HUGEFIRST_WITH_CUDA)
  target_link_libraries(hugefirst PRIVATE cuda_header)
else()
  target_sources(hugefirst PRIVATE no_cuda.cpp)
endif()
