target_sources(hugefirst_parts PRIVATE
  block_table.cpp counters.cpp gate.cpp thread_state.cpp)
