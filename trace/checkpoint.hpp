// Under TRACE_LIMIT, each file after the first begins with a checkpoint, which stands for all the events before it.
// One thread at a time. A failure ends the trace.
#pragma once

#include <cstdint>
#include <span>

namespace hf::trace::checkpoint {

[[nodiscard]] bool start() noexcept;

// The two streams of a buffer that has been flushed.
[[nodiscard]] bool take(std::span<const std::uint8_t> records, std::span<const std::uint8_t> addresses) noexcept;

[[nodiscard]] bool begin_next_file() noexcept;

}  // namespace hf::trace::checkpoint
