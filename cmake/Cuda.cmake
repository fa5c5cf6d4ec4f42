# Looks for cuda.h, the only part of the toolkit that the library needs. Sets HUGEFIRST_WITH_CUDA, and the target
# `cuda_header` if it is found.
option(HUGEFIRST_CUDA "Intercept CUDA if the toolkit's cuda.h is found" ON)

set(HUGEFIRST_WITH_CUDA OFF)
if(HUGEFIRST_CUDA)
  find_program(HUGEFIRST_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  cmake_path(GET HUGEFIRST_NVCC PARENT_PATH nvcc_folder)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH "${nvcc_folder}/.."
            PATHS /usr/local/cuda PATH_SUFFIXES include)
endif()
if(HUGEFIRST_CUDA AND CUDA_INCLUDE_DIR)
  file(STRINGS "${CUDA_INCLUDE_DIR}/cuda.h" version_line REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" HUGEFIRST_CUDA_VERSION "${version_line}")
  if(HUGEFIRST_CUDA_VERSION GREATER_EQUAL 12000)
    set(HUGEFIRST_WITH_CUDA ON)
  endif()
endif()

if(HUGEFIRST_WITH_CUDA)
  add_library(cuda_header INTERFACE)
  target_include_directories(cuda_header SYSTEM INTERFACE "${CUDA_INCLUDE_DIR}")
  message(STATUS "hugefirst: intercepting CUDA, with ${CUDA_INCLUDE_DIR}/cuda.h")
else()
  message(NOTICE "hugefirst: this build is host-only. GPU memory needs cuda.h from CUDA 12 or later; "
                 "set CUDA_HOME if the toolkit is in an unusual place.")
endif()
