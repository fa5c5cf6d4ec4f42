// What a trace says about its process, and where it is kept.
#pragma once

#include "core/text.hpp"
#include "core/trace_codec.hpp"

namespace hf::trace::description {

inline constexpr std::size_t max_bytes = 8192;

// When the trace begins.
void remember() noexcept;

// Makes the folder if it is missing, and gives the path of this process's traces up to their number. Returns the
// error, or 0.
int make_path_stem(Writer& path) noexcept;

// The payload of the process segment.
void describe(std::uint64_t start_microseconds, Output& out) noexcept;

}  // namespace hf::trace::description
