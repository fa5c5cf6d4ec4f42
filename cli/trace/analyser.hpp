// One pass over a process's events.
#pragma once

#include "cli/trace/analysis.hpp"

namespace hf::cli {

Analysis analyse(Replay& replay, const ProcessIdentity& process, const Scope& scope);

}  // namespace hf::cli
