# A toolchain for binaries that need glibc 2.28 and nothing else. The scripts fetch it into build/conda/portable.
cmake_path(SET conda NORMALIZE "${CMAKE_CURRENT_LIST_DIR}/../build/conda")
set(tools "${conda}/portable")
set(CMAKE_C_COMPILER "${tools}/bin/x86_64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${tools}/bin/x86_64-conda-linux-gnu-g++")
set(CMAKE_PREFIX_PATH "${tools}")

# The libraries that are only headers, and cuda.h, are the system's.
file(GLOB fmt_DIR /usr/lib/*/cmake/fmt)
set(CMAKE_C_FLAGS_INIT "-idirafter /usr/include")
set(CMAKE_CXX_FLAGS_INIT "-isystem \"${tools}/include\" -idirafter /usr/include")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-Wl,--build-id")
endforeach()
# Before glibc 2.34 these are libraries of their own.
set(CMAKE_C_STANDARD_LIBRARIES_INIT "-Wl,--as-needed -ldl -lpthread -lrt -lutil")
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "${CMAKE_C_STANDARD_LIBRARIES_INIT}")

set(HUGEFIRST_STATIC_LIBDW dw elf z zstd lzma bz2)
list(TRANSFORM HUGEFIRST_STATIC_LIBDW REPLACE ".+" "${tools}/lib/lib\\0.a")
set(HUGEFIRST_COMMAND_LINK_OPTIONS -static-libstdc++ -static-libgcc)
set(HUGEFIRST_TEST_LINK_OPTIONS
  "LINKER:--dynamic-linker=${conda}/glibc/ld-linux-x86-64.so.2" "LINKER:-rpath,${conda}/glibc" LINKER:--disable-new-dtags)
