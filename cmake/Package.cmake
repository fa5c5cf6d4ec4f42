# cmake --install, and CPack's .deb and tarball. Nothing that is installed holds an absolute path.
include(CMakePackageConfigHelpers)

set_target_properties(hugefirst_library PROPERTIES EXPORT_NAME hugefirst)
set_target_properties(hugefirst_headers PROPERTIES EXPORT_NAME headers)
install(TARGETS hugefirst_library hugefirst_headers EXPORT hugefirst)
install(TARGETS hugefirst_command)
install(TARGETS plugin_fail plugin_forbid plugin_spill LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/hugefirst")
install(DIRECTORY include/ TYPE INCLUDE)

set(cmake_folder "${CMAKE_INSTALL_LIBDIR}/cmake/hugefirst")
install(EXPORT hugefirst NAMESPACE hugefirst:: FILE hugefirstConfig.cmake DESTINATION "${cmake_folder}")
write_basic_package_version_file(hugefirstConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/hugefirstConfigVersion.cmake" DESTINATION "${cmake_folder}")

file(RELATIVE_PATH pc_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(packaging/hugefirst.pc.in hugefirst.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/hugefirst.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

install(FILES packaging/hugefirst.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES packaging/completion.bash DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" RENAME hugefirst)
install(FILES README.md LICENSE NOTICE TYPE DOC)
# With the sources that the manual links to.
install(DIRECTORY docs examples include TYPE DOC)
install(DIRECTORY hooks/plugins DESTINATION "${CMAKE_INSTALL_DOCDIR}/hooks")

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The hugefirst developers")
set(CPACK_PACKAGE_DESCRIPTION "An LD_PRELOAD library that decides how a program gets its memory, and a command that shows what it got.")
set(CPACK_PACKAGE_FILE_NAME "hugefirst-${PROJECT_VERSION}-linux-x86_64")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libibverbs1)
include(CPack)
