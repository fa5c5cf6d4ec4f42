// Standard error at the end of a process, by when the program may have closed it.
//
// A copy that was kept all along would hold the starter's pipe open for as long as a daemon runs.
#pragma once

#include <string_view>

namespace hf::summary_stream {

// In the library's constructor.
void start() noexcept;

// A daemon has left its parent's stream on purpose.
void restart_in_child() noexcept;

void write(std::string_view text) noexcept;

}  // namespace hf::summary_stream
