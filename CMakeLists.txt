cmake_minimum_required(VERSION 3.25)
project(hugefirst VERSION 0.1.0 LANGUAGES C CXX ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "hugefirst runs on Linux on x86-64 only.")
endif()

option(HUGEFIRST_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HUGEFIRST_WERROR "Treat warnings as errors" OFF)
set(HUGEFIRST_SANITIZERS "" CACHE STRING "Sanitizers, as for -fsanitize. Builds only what can run without the preload.")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
# Headers take far longer to compile and lint than the sources do, so the presets join the sources of each target.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 40)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_compile_options(-Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${HUGEFIRST_WERROR}>:-Werror>)
if(HUGEFIRST_SANITIZERS)
  add_compile_options(-fsanitize=${HUGEFIRST_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${HUGEFIRST_SANITIZERS})
endif()

include(cmake/Cuda.cmake)
find_package(zstd REQUIRED)

add_library(hugefirst_headers INTERFACE)
target_include_directories(hugefirst_headers INTERFACE include)

# For code that runs inside someone else's process: it shows nothing that it need not, and needs no C++ runtime.
add_library(hugefirst_guest INTERFACE)
target_compile_options(hugefirst_guest INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti;-fvisibility-inlines-hidden>"
  -fvisibility=hidden -ffunction-sections -fdata-sections)
target_link_options(hugefirst_guest INTERFACE
  -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed LINKER:-z,now)

add_subdirectory(core)
add_subdirectory(cli)
if(NOT HUGEFIRST_SANITIZERS)
  include(cmake/Jemalloc.cmake)
  add_subdirectory(shim)
  add_subdirectory(hooks)
endif()

if(HUGEFIRST_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
