#pragma once

namespace hf {

// At start-up: the first call may come from inside jemalloc, which must not wait for the loader's lock.
void find_next_madvise() noexcept;

}  // namespace hf
