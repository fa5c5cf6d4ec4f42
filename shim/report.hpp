// HUGEFIRST_STATS: the summary and the statistics file, at the end of a process, and partial records of the file before
// that.
#pragma once

namespace hf::report {

// In the library's constructor, before the program can change its folder or close standard error.
void start() noexcept;

// Once the program is sure to run. By its record, `hugefirst run` knows of it.
void announce() noexcept;

void restart_in_child() noexcept;

enum class Ending { exit, quick_exit };

// Takes no lock and allocates nothing: _exit may come from a signal handler.
void finish(Ending ending) noexcept;

}  // namespace hf::report
