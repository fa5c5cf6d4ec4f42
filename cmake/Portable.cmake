# A toolchain for binaries that need glibc 2.28 and nothing else, from what the scripts fetch into build/.
cmake_path(SET fetched NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../build")
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HUGEFIRST_FOR_AARCH64)
if(HUGEFIRST_FOR_AARCH64)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR aarch64)
  set(compilers "${fetched}/conda/portable-aarch64/bin/aarch64-conda-linux-gnu")
  set(libraries "${fetched}/debian/aarch64/usr")
  set(archives "${libraries}/lib/aarch64-linux-gnu")
  file(GLOB cxx_runtime_folder "${fetched}/conda/portable-aarch64/lib/gcc/aarch64-conda-linux-gnu/*")
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L "${fetched}/conda/portable-aarch64/aarch64-conda-linux-gnu/sysroot"
      -E "LD_LIBRARY_PATH=${cxx_runtime_folder}")
else()
  set(compilers "${fetched}/conda/portable/bin/x86_64-conda-linux-gnu")
  set(libraries "${fetched}/conda/portable")
  set(archives "${libraries}/lib")
  set(HUGEFIRST_TEST_LINK_OPTIONS "LINKER:--dynamic-linker=${fetched}/conda/glibc/ld-linux-x86-64.so.2"
      "LINKER:-rpath,${fetched}/conda/glibc" LINKER:--disable-new-dtags)
endif()
set(CMAKE_C_COMPILER "${compilers}-gcc")
set(CMAKE_CXX_COMPILER "${compilers}-g++")

# The libraries that are only headers, and cuda.h, are the system's.
file(GLOB fmt_DIR /usr/lib/*/cmake/fmt)
set(CMAKE_C_FLAGS_INIT "-idirafter /usr/include")
set(CMAKE_CXX_FLAGS_INIT "-isystem \"${libraries}/include\" -idirafter /usr/include")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-Wl,--build-id")
endforeach()
# Before glibc 2.34 these are libraries of their own.
set(CMAKE_C_STANDARD_LIBRARIES_INIT "-Wl,--as-needed -ldl -lpthread -lrt -lutil")
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "${CMAKE_C_STANDARD_LIBRARIES_INIT}")

set(ZSTD_ARCHIVE "${archives}/libzstd.a")
set(HUGEFIRST_STATIC_LIBDW dw elf z zstd lzma bz2)
list(TRANSFORM HUGEFIRST_STATIC_LIBDW REPLACE ".+" "${archives}/lib\\0.a")
set(HUGEFIRST_COMMAND_LINK_OPTIONS -static-libstdc++ -static-libgcc)
