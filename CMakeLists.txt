cmake_minimum_required(VERSION 3.25)
project(hugefirst VERSION 0.2.0
  DESCRIPTION "Huge pages, caching and tracing for the host and CUDA memory of unmodified programs"
  LANGUAGES C CXX ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "hugefirst runs on Linux on x86-64 and aarch64 only.")
endif()

option(HUGEFIRST_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HUGEFIRST_COMMAND "Build the hugefirst command" ${PROJECT_IS_TOP_LEVEL})
option(HUGEFIRST_CHECKS "Check invariants and the order of locks, and abort if one is broken" OFF)
option(HUGEFIRST_WERROR "Treat warnings as errors" OFF)
set(HUGEFIRST_SANITIZERS "" CACHE STRING "Sanitizers, as for -fsanitize. The library then does not replace malloc.")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
# Headers take far longer to compile and lint than the sources do, so the presets join the sources of the command and the tests.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 40)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_compile_options(-Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${HUGEFIRST_WERROR}>:-Werror>)
if(HUGEFIRST_SANITIZERS)
  add_compile_options(-fsanitize=${HUGEFIRST_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # A fence orders what a reader of the trace file sees, which ThreadSanitizer need not follow.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${HUGEFIRST_SANITIZERS})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "The same under every prefix, so that an installed tree can move")
endif()
include(GNUInstallDirs)
include(cmake/Cuda.cmake)
find_library(ZSTD_ARCHIVE libzstd.a REQUIRED)

add_library(hugefirst_headers INTERFACE)
target_include_directories(hugefirst_headers INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
add_library(hugefirst::headers ALIAS hugefirst_headers)

# For code that runs inside someone else's process: it shows nothing that it need not, and needs no C++ runtime.
add_library(hugefirst_guest INTERFACE)
target_compile_options(hugefirst_guest INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti;-fvisibility-inlines-hidden>"
  -fvisibility=hidden -ffunction-sections -fdata-sections)
target_link_options(hugefirst_guest INTERFACE
  -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed LINKER:-z,now)

include(cmake/Jemalloc.cmake)

# All of the library between os/ and shim/. It does not replace malloc, so unit tests can link it.
add_library(hugefirst_parts OBJECT)
target_link_libraries(hugefirst_parts PUBLIC hugefirst_os jemalloc_private "${ZSTD_ARCHIVE}" PRIVATE hugefirst_guest)
if(HUGEFIRST_WITH_CUDA)
  target_link_libraries(hugefirst_parts PUBLIC cuda_header)
endif()
# The compiler must not take our malloc for the one that it knows.
target_compile_options(hugefirst_parts PRIVATE
  -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-free -ftls-model=initial-exec)

foreach(folder core os runtime trace host gpu hooks shim)
  add_subdirectory(${folder})
endforeach()

# The library's files are compiled alone, and optimised together when they are linked.
set_target_properties(hugefirst_core hugefirst_os hugefirst_parts hugefirst_library PROPERTIES UNITY_BUILD OFF)
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  set_target_properties(hugefirst_parts hugefirst_library PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
endif()
include(cmake/Precompile.cmake)

if(HUGEFIRST_COMMAND)
  add_subdirectory(cli)
endif()
if(SKBUILD)
  include(cmake/Wheel.cmake)
elseif(PROJECT_IS_TOP_LEVEL AND HUGEFIRST_COMMAND AND NOT HUGEFIRST_SANITIZERS)
  include(cmake/Package.cmake)
endif()

if(HUGEFIRST_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
