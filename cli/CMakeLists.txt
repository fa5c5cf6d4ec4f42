find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(hugefirst_cli STATIC child.cpp preflight.cpp run.cpp statistics_files.cpp witness.cpp)
target_link_libraries(hugefirst_cli PUBLIC hugefirst_core fmt::fmt-header-only nlohmann_json::nlohmann_json)

add_executable(hugefirst_command main.cpp)
target_link_libraries(hugefirst_command PRIVATE hugefirst_cli CLI11::CLI11)
set_target_properties(hugefirst_command PROPERTIES OUTPUT_NAME hugefirst)
