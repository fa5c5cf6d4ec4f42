// Extent hooks for jemalloc arenas whose pages are proved huge, or are charged to HOST_LIMIT.
#pragma once

#include "host/small/jemalloc.hpp"

namespace hf::extents {

enum class Kind { normal, huge };

extent_hooks_t* hooks(Kind kind) noexcept;

}  // namespace hf::extents
