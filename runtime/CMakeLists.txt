target_sources(hugefirst_parts PRIVATE
  counters.cpp fast_path_limit.cpp levels.cpp marks.cpp page_map.cpp process.cpp resident_peak.cpp)
