add_library(hugefirst_os STATIC
  bare_thread.cpp file.cpp ledger.cpp loader.cpp machine.cpp memory.cpp module_list.cpp numa.cpp path_template.cpp
  settings_files.cpp statistics_file.cpp  arch/frame_rule.cpp)
target_compile_options(hugefirst_os PRIVATE $<TARGET_PROPERTY:hugefirst_guest,INTERFACE_COMPILE_OPTIONS>)
target_compile_definitions(hugefirst_os PUBLIC HUGEFIRST_CHECKS=$<IF:$<BOOL:${HUGEFIRST_CHECKS}>,true,false>)
target_link_libraries(hugefirst_os PUBLIC hugefirst_core)
