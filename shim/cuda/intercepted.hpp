// What the handler of an intercepted function is given.
#pragma once

#include "gpu/cuda/driver.hpp"

namespace hf::cuda {

// The driver's own function, and who called our stand-in for it.
template <class Signature>
struct Real : DriverFunction<Signature> {
  const void* caller;
};

// What the null stream means to a function. Ours are always told in so many words.
enum DefaultStream { legacy, per_thread };

template <DefaultStream meaning>
CUstream explicit_stream(CUstream stream) noexcept {
  return stream != nullptr ? stream : meaning == legacy ? CU_STREAM_LEGACY : CU_STREAM_PER_THREAD;
}

}  // namespace hf::cuda
