# CPack's settings for one staged tree. scripts/package gives `stage`, `name`, `version`, `machine` and `preset` in the
# environment.
set(CPACK_INSTALLED_DIRECTORIES "$ENV{stage};usr")
set(CPACK_PACKAGE_NAME "$ENV{name}")
set(CPACK_PACKAGE_VERSION "$ENV{version}")
set(CPACK_PACKAGE_FILE_NAME "$ENV{name}-$ENV{version}-$ENV{machine}")
set(CPACK_PACKAGE_CONTACT "The hugefirst developers <hugefirst@example.invalid>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Huge pages, caching and tracing for the memory of unmodified programs")
set(CPACK_PACKAGE_DESCRIPTION "An LD_PRELOAD library that gives a program huge pages where they help, and a
command that shows which lines hold its memory, on the host and on GPUs.")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
if("$ENV{machine}" STREQUAL aarch64)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE arm64)
endif()

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_ARCHITECTURE "$ENV{machine}")
set(CPACK_RPM_PACKAGE_LICENSE Apache-2.0)
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_PACKAGE_RELOCATABLE ON)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/cmake /usr/lib/debug /usr/lib/debug/.build-id /usr/lib/pkgconfig
    /usr/share/bash-completion /usr/share/bash-completion/completions /usr/share/man /usr/share/man/man1
    /usr/share/modulefiles)
# The binaries are as they should be, and rpmbuild would strip them.
set(CPACK_RPM_SPEC_MORE_DEFINE "%define __os_install_post %{nil}\n%define _build_id_links none
Packager: ${CPACK_PACKAGE_CONTACT}")

if(CPACK_PACKAGE_NAME STREQUAL hugefirst)
  # For the portable builds, dpkg-shlibdeps would ask for the glibc in which this system has the same functions.
  if(NOT "$ENV{preset}" STREQUAL default)
    set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28)")
  else()
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  endif()
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${CMAKE_CURRENT_LIST_DIR}/triggers")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libibverbs1)
else()
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Debug symbols for hugefirst")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "hugefirst (= ${CPACK_PACKAGE_VERSION})")
  set(CPACK_RPM_PACKAGE_REQUIRES "hugefirst = ${CPACK_PACKAGE_VERSION}")
  set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
endif()
