add_library(hugefirst_library SHARED
  api.cpp fork.cpp late_trace.cpp no_exceptions.cpp options.cpp record.cpp region_api.cpp report.cpp settle_api.cpp
  start.cpp summary_stream.cpp trace_api.cpp
  arch/${CMAKE_SYSTEM_PROCESSOR}.S libc/atfork.cpp libc/describe.cpp libc/dlsym.cpp libc/exit.cpp libc/host_calls.cpp
  libc/malloc.cpp libc/memory_exports.cpp libc/observe.cpp libc/other_allocator.cpp libc/other_heaps.cpp
  libc/process_calls.cpp libc/symbols.cpp libc/syscall.cpp)
add_library(hugefirst::hugefirst ALIAS hugefirst_library)
target_link_libraries(hugefirst_library PUBLIC hugefirst_headers PRIVATE hugefirst_parts hugefirst_guest)
target_compile_options(hugefirst_library PRIVATE $<TARGET_PROPERTY:hugefirst_parts,COMPILE_OPTIONS>)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
if(HUGEFIRST_SANITIZERS)
  set(exports "${PROJECT_SOURCE_DIR}/test/stress/exports.map")
endif()
target_link_options(hugefirst_library PRIVATE
  "LINKER:--version-script=${exports}" LINKER:-Bsymbolic-functions LINKER:-z,defs
  LINKER:-z,nodelete
  # Our own calls of these go through the table of imports, which is where UCX puts its hooks.
  LINKER:--export-dynamic-symbol=munmap LINKER:--export-dynamic-symbol=mremap
  # This gathers the small variables away from the large buffers, so start-up touches fewer pages.
  LINKER:--sort-section=alignment)
set_target_properties(hugefirst_library PROPERTIES OUTPUT_NAME hugefirst LINK_DEPENDS "${exports}")

if(HUGEFIRST_WITH_CUDA)
  target_sources(hugefirst_library PRIVATE
    arch/cuda_entry.S cuda/bindings.cpp cuda/cuda.cpp cuda/exports.cpp cuda/memory.cpp cuda/nvml.cpp cuda/resolver.cpp
    cuda/torch.cpp)
else()
  target_sources(hugefirst_library PRIVATE no_cuda.cpp)
endif()
