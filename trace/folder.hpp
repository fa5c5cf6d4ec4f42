// TRACE_LIMIT is for a whole service, whose workers come and go. So each process keeps its folder within it.
#pragma once

#include <sys/stat.h>

#include <cstddef>

namespace hf::trace::folder {

// In the mode of a trace that was written under a limit. No other is ever removed. The kernel ignores it on a file.
inline constexpr mode_t prunable_bit = S_ISVTX;

// Removes this host's traces of ended processes, the oldest first, and then the older files of running ones, until the
// rest is well within the limit. Returns this process's share of the limit.
std::size_t prune(const char* own_trace, std::size_t limit_bytes) noexcept;

}  // namespace hf::trace::folder
