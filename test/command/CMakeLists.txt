add_executable(command_tests
  cluster_test.cpp doctor_test.cpp library_test.cpp real_programs_test.cpp run_test.cpp top_test.cpp tune_test.cpp)
target_link_libraries(command_tests PRIVATE test_catch)
target_compile_options(command_tests PRIVATE -Og)
target_compile_definitions(command_tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           WITH_CUDA=$<BOOL:${HUGEFIRST_WITH_CUDA}>)
catch_discover_tests(command_tests TEST_PREFIX "command." PROPERTIES SKIP_REGULAR_EXPRESSION "the.rest.is.skipped")

add_library(fake_verbs SHARED fake_verbs.c)
set_target_properties(fake_verbs PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/fake-verbs")
