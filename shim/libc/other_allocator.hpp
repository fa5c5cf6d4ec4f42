// A program that is linked with jemalloc, tcmalloc or mimalloc may call it by its own names, and give those blocks to
// free(), or malloc's to it. Then malloc has to stay that allocator's.
#pragma once

namespace hf {

// Fixed at start-up.
inline constinit bool yields_to_other_allocator = false;

bool calls_other_allocator_by_name() noexcept;

}  // namespace hf
