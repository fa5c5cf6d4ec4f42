// The beginning and the end of a trace. One thread at a time.
#pragma once

#include "trace/settings.hpp"

namespace hf::trace::session {

// Returns an errno value, or 0. The texts have to last.
int begin(const Settings& wanted) noexcept;

// Ends a late trace. Measuring the process first would make the trace longer, where it is ended at some later malloc.
enum class Ending : bool { measured, as_it_is };
void end(Ending ending) noexcept;

void end_at_exit() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::trace::session
