add_library(hugefirst_os STATIC
  loader.cpp machine.cpp os.cpp path_template.cpp arch/frame_rule.cpp)
target_compile_options(hugefirst_os PRIVATE $<TARGET_PROPERTY:hugefirst_guest,INTERFACE_COMPILE_OPTIONS>)
target_link_libraries(hugefirst_os PUBLIC hugefirst_core)
