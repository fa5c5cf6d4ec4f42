# The library looks for shipped plugins in hugefirst/ beside itself. They see include/ alone.
foreach(name fail forbid spill)
  add_library(plugin_${name} MODULE ${name}.cpp)
  target_link_libraries(plugin_${name} PRIVATE hugefirst_headers hugefirst_guest)
  set_target_properties(plugin_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hugefirst")
endforeach()
