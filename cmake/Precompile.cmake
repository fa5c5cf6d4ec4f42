# Each of the library's files takes three times as long to read the standard headers as to compile itself.
# The debug preset and scripts/lint --apart go without, so they notice a missing include.
option(HUGEFIRST_PRECOMPILE "Precompile the standard headers for the library's files" OFF)
if(HUGEFIRST_PRECOMPILE)
  set(headers algorithm array atomic bit chrono optional span string_view utility)
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  foreach(target hugefirst_os hugefirst_parts hugefirst_library)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
endif()
