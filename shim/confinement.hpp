#pragma once

#include "host/auto/helper.hpp"
#include "runtime/resident_peak.hpp"
#include "trace/resident.hpp"

namespace hf {

// The program is about to filter its system calls, with no thought of ours.
inline void note_confinement() noexcept {
  trace::resident::may_probe = false;
  resident_peak::stop();
  helper::retire();
}

}  // namespace hf
