// Gives a GPU's cache back when its memory is needed elsewhere. The driver's free waits for every stream, and a stream
// may be waiting for the program. So that is left to a thread, unless the GPU is seen to be idle.
#pragma once

#include "gpu/cuda/device_cache.hpp"

namespace hf::device::keeper {

// After a block has entered the cache. The thread runs for as long as there is one; without it, nothing stays cached.
void note_cached(const Cache& cache) noexcept;

// After the driver has made a block, which may have left the GPU nearly full. It waits for no stream.
void note_growth(const Cache& cache) noexcept;

}  // namespace hf::device::keeper
