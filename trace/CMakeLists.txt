target_sources(hugefirst_parts PRIVATE
  compressor.cpp file.cpp identity.cpp lane.cpp modules.cpp recorder.cpp sampler.cpp unwinder.cpp)
