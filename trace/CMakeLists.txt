target_sources(hugefirst_parts PRIVATE
  compressor.cpp file.cpp identity.cpp modules.cpp recorder.cpp sampler.cpp thread_buffer.cpp unwinder.cpp)
