# Makes a private jemalloc out of the distribution's static one: the target `jemalloc_private`.
find_library(JEMALLOC_PIC_ARCHIVE libjemalloc_pic.a REQUIRED)
find_path(JEMALLOC_INCLUDE_DIR jemalloc/jemalloc.h REQUIRED)

# Its public names, and the imports that host/small/jemalloc.cpp stands in for.
set(renamed
    malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_usable_size
    mallocx rallocx xallocx sallocx dallocx sdallocx nallocx mallctl mallctlnametomib mallctlbymib
    malloc_stats_print malloc_conf malloc_conf_2_conf_harder malloc_message
    mmap munmap madvise clock_gettime secure_getenv readlink exp log round)
list(TRANSFORM renamed REPLACE "(.+)" "--redefine-sym=\\1=hf_je_\\1")

set(archive "${PROJECT_BINARY_DIR}/libjemalloc_private.a")
add_custom_command(
  OUTPUT "${archive}"
  # Without its constructor, since a process that leaves host memory alone never needs it.
  COMMAND "${CMAKE_OBJCOPY}" ${renamed} --remove-section=.init_array "${JEMALLOC_PIC_ARCHIVE}" "${archive}"
  # Its operator new would displace the program's own, and needs libstdc++.
  COMMAND "${CMAKE_AR}" ds "${archive}" jemalloc_cpp.pic.o
  DEPENDS "${JEMALLOC_PIC_ARCHIVE}" "${CMAKE_CURRENT_LIST_FILE}"
  COMMENT "Renaming jemalloc's symbols"
  VERBATIM)
add_custom_target(jemalloc_archive DEPENDS "${archive}")

add_library(jemalloc_private INTERFACE)
add_dependencies(jemalloc_private jemalloc_archive)
target_include_directories(jemalloc_private SYSTEM INTERFACE "${JEMALLOC_INCLUDE_DIR}")
target_link_options(jemalloc_private INTERFACE LINKER:--wrap=je_extent_alloc_mmap LINKER:--wrap=je_tsd_fetch_slow)
target_link_libraries(jemalloc_private INTERFACE "${archive}")
