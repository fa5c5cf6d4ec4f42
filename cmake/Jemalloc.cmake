# Builds a private jemalloc from the source of one release and the patches in jemalloc/: the target `jemalloc_private`.
include(ExternalProject)

set(jemalloc_version 5.3.0)
set(jemalloc_sha256 2db82d1e7119df3e71b7640219b6dfe84789bc0537983c3b7ac4f7189aecfeaa)
set(HUGEFIRST_JEMALLOC_TARBALL "" CACHE FILEPATH "jemalloc-${jemalloc_version}.tar.bz2, for a build without the network")

if(EXISTS "${PROJECT_SOURCE_DIR}/bundled/jemalloc-${jemalloc_version}.tar.bz2" AND NOT HUGEFIRST_JEMALLOC_TARBALL)
  # As in the source archive.
  set(jemalloc_sources "${PROJECT_SOURCE_DIR}/bundled/jemalloc-${jemalloc_version}.tar.bz2")
elseif(HUGEFIRST_JEMALLOC_TARBALL)
  if(NOT EXISTS "${HUGEFIRST_JEMALLOC_TARBALL}")
    message(FATAL_ERROR "HUGEFIRST_JEMALLOC_TARBALL names ${HUGEFIRST_JEMALLOC_TARBALL}, which does not exist.")
  endif()
  set(jemalloc_sources "${HUGEFIRST_JEMALLOC_TARBALL}")
else()
  # Debian and Ubuntu keep the same file beside their package, on a mirror that this machine is known to reach.
  execute_process(COMMAND apt-get download --print-uris libjemalloc2 OUTPUT_VARIABLE package ERROR_QUIET)
  string(REGEX MATCH "https?://[^']*/" jemalloc_sources "${package}")
  list(TRANSFORM jemalloc_sources APPEND "jemalloc_${jemalloc_version}.orig.tar.bz2")
  list(APPEND jemalloc_sources
    "https://github.com/jemalloc/jemalloc/releases/download/${jemalloc_version}/jemalloc-${jemalloc_version}.tar.bz2")
endif()

set(jemalloc_options
  --with-jemalloc-prefix=hf_je_ --without-export --disable-shared --disable-doc
  # Its operator new would displace the program's own, and needs libstdc++.
  --disable-cxx
  --with-lg-page=12 --with-lg-hugepage=21 --with-lg-slab-maxregs=9
  --with-malloc-conf=retain:true,dss:disabled,oversize_threshold:0,trust_madvise:true,tcache_max:30720)
if(CMAKE_CROSSCOMPILING)
  list(APPEND jemalloc_options --host=${CMAKE_SYSTEM_PROCESSOR}-linux-gnu "AR=${CMAKE_AR}" "NM=${CMAKE_NM}")
endif()

# A patch applies only to the untouched source, so each set of patches and options has a folder of its own.
file(GLOB jemalloc_patches CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/jemalloc/*.patch")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${jemalloc_patches})
set(jemalloc_recipe "${jemalloc_options}")
set(jemalloc_patching)
foreach(patch IN LISTS jemalloc_patches)
  file(SHA256 "${patch}" sum)
  string(SHA256 jemalloc_recipe "${jemalloc_recipe}${sum}")
  list(APPEND jemalloc_patching COMMAND patch --quiet --fuzz=0 -p1 -i "${patch}")
endforeach()
list(POP_FRONT jemalloc_patching)
string(SUBSTRING "${jemalloc_recipe}" 0 8 jemalloc_recipe)
set(jemalloc_folder "${PROJECT_BINARY_DIR}/jemalloc/${jemalloc_recipe}")

set(HUGEFIRST_JEMALLOC_FROM "" CACHE PATH "Another build folder, whose jemalloc is used if it has built the same")
set(jemalloc_elsewhere "${HUGEFIRST_JEMALLOC_FROM}/jemalloc/${jemalloc_recipe}")
if(HUGEFIRST_JEMALLOC_FROM AND EXISTS "${jemalloc_elsewhere}/source/lib/libjemalloc_pic.a")
  set(jemalloc_folder "${jemalloc_elsewhere}")
endif()

add_library(jemalloc_private INTERFACE)
target_include_directories(jemalloc_private SYSTEM INTERFACE "${jemalloc_folder}/source/include")
target_link_libraries(jemalloc_private INTERFACE "${jemalloc_folder}/source/lib/libjemalloc_pic.a")
if(jemalloc_folder STREQUAL jemalloc_elsewhere)
  return()
endif()

cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
ExternalProject_Add(jemalloc_build
  URL ${jemalloc_sources}
  URL_HASH SHA256=${jemalloc_sha256}
  DOWNLOAD_NO_PROGRESS ON
  DOWNLOAD_EXTRACT_TIMESTAMP ON
  DOWNLOAD_DIR "${PROJECT_BINARY_DIR}/jemalloc"
  PREFIX "${jemalloc_folder}"
  SOURCE_DIR "${jemalloc_folder}/source"
  BUILD_IN_SOURCE ON
  PATCH_COMMAND ${jemalloc_patching}
  CONFIGURE_COMMAND ./configure ${jemalloc_options} "CC=${CMAKE_C_COMPILER}" CPPFLAGS= LDFLAGS=
                    "CFLAGS=-g1 -fno-unroll-loops -ffunction-sections -fdata-sections"
  # It compiles each file once more, only to list its symbols.
  BUILD_COMMAND make -j${cores} "--eval=%.sym.o: CFLAGS += -O0 -g0" lib/libjemalloc_pic.a
  BUILD_BYPRODUCTS "${jemalloc_folder}/source/lib/libjemalloc_pic.a"
  INSTALL_COMMAND ""
  LOG_DOWNLOAD ON LOG_CONFIGURE ON LOG_BUILD ON LOG_MERGED_STDOUTERR ON LOG_OUTPUT_ON_FAILURE ON)
add_dependencies(jemalloc_private jemalloc_build)
