add_executable(command_tests library_test.cpp real_programs_test.cpp run_test.cpp)
target_link_libraries(command_tests PRIVATE test_catch)
target_compile_options(command_tests PRIVATE -Og)
target_compile_definitions(command_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           WITH_CUDA=$<BOOL:${HUGEFIRST_WITH_CUDA}>)
catch_discover_tests(command_tests TEST_PREFIX "command." PROPERTIES SKIP_REGULAR_EXPRESSION "the.rest.is.skipped")
