# What pip puts beside the Python package: bin/, lib/ and include/ of its environment, as in any other prefix.
install(TARGETS hugefirst_command DESTINATION "${SKBUILD_SCRIPTS_DIR}")
install(TARGETS hugefirst_library DESTINATION "${SKBUILD_DATA_DIR}/lib")
install(TARGETS plugin_fail plugin_forbid plugin_spill DESTINATION "${SKBUILD_DATA_DIR}/lib/hugefirst")
install(DIRECTORY include/ DESTINATION "${SKBUILD_DATA_DIR}/include")
