# A plugin in a project of its own. It takes an installed hugefirst, or with -DHUGEFIRST_GIT=URL fetches the source.
cmake_minimum_required(VERSION 3.25)
project(guard_bytes LANGUAGES C CXX)

if(HUGEFIRST_GIT)
  include(FetchContent)
  FetchContent_Declare(hugefirst GIT_REPOSITORY "${HUGEFIRST_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(hugefirst)
else()
  find_package(hugefirst 0.1 REQUIRED)
endif()

# A plugin needs only the headers: the library is already there when it loads.
add_library(guard_bytes MODULE ../guard_bytes.c)
target_link_libraries(guard_bytes PRIVATE hugefirst::headers)

# A program that calls the API links the library, and then needs no preload.
add_executable(explicit_policy ../explicit_policy.c)
target_link_libraries(explicit_policy PRIVATE hugefirst::hugefirst)
