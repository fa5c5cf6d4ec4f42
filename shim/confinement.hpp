#pragma once

#include "host/auto/helper.hpp"
#include "trace/resident.hpp"

namespace hf {

// The program is about to filter its system calls, with no thought of ours.
inline void note_confinement() noexcept {
  trace::resident::may_probe = false;
  helper::retire();
}

}  // namespace hf
