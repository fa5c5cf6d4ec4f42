target_sources(hugefirst_parts PRIVATE
  checkpoint.cpp compressor.cpp description.cpp file.cpp folder.cpp modules.cpp native_stack.cpp recorder.cpp sampler.cpp thread_buffer.cpp unwinder.cpp
  live_blocks.cpp mapped.cpp memory_calls.cpp resident.cpp session.cpp watch.cpp python/frames.cpp python/interpreter.cpp)
