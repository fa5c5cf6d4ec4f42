add_executable(unit_tests option_test.cpp policy_test.cpp rule_test.cpp statistics_test.cpp)
target_link_libraries(unit_tests PRIVATE test_catch hugefirst_cli)
target_compile_definitions(unit_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
catch_discover_tests(unit_tests TEST_PREFIX "unit.")
