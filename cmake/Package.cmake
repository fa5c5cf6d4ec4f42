# cmake --install, from which scripts/package starts. Nothing that is installed holds an absolute path.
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
foreach(name hugefirst hugefirst-auto)
  install(FILES packaging/modules/${name} DESTINATION "${CMAKE_INSTALL_DATADIR}/modulefiles/${name}" RENAME ${PROJECT_VERSION})
endforeach()
install(FILES README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md LICENSE NOTICE TYPE DOC)
# With the sources that the manual links to.
install(DIRECTORY docs examples include TYPE DOC)
install(DIRECTORY hooks/plugins DESTINATION "${CMAKE_INSTALL_DOCDIR}/hooks")
