// The program's calls that our threads must not outlast, and those that limit what we may call.
#pragma once

#include "shim/libc/system_call.hpp"

namespace hf {

// For prctl, and what comes by syscall(). Returns the result, or minus the error. Calls on memory go on to observe().
long observe_process_call(const SystemCall& call, Make make);

}  // namespace hf
