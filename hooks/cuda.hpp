// The built-in hooks of the device and pinned spaces.
#pragma once

#include <hugefirst/hook.h>

namespace hf {

extern const hugefirst_hook device_hook, pinned_hook;

}  // namespace hf
