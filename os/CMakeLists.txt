add_library(hugefirst_os STATIC
  descriptors.cpp file.cpp inherited_filter.cpp ledger.cpp loader.cpp machine.cpp mapping_list.cpp memory.cpp
  memory_supply.cpp module_list.cpp numa.cpp own_threads.cpp path_template.cpp peek.cpp settings_files.cpp standard_error.cpp statistics_file.cpp symbol_table.cpp
  thread_status.cpp arch/frame_rule.cpp)
target_compile_options(hugefirst_os PRIVATE $<TARGET_PROPERTY:hugefirst_guest,INTERFACE_COMPILE_OPTIONS>)
target_compile_definitions(hugefirst_os PUBLIC HUGEFIRST_CHECKS=$<IF:$<BOOL:${HUGEFIRST_CHECKS}>,true,false>)
target_link_libraries(hugefirst_os PUBLIC hugefirst_core)
