// Who made a request: the first module on the stack outside libc and the C++ and CUDA runtimes.
#pragma once

#include <hugefirst/hook.h>

#include "core/rule.hpp"

namespace hf {

// A return address in that module. Only during the request's dispatch down the chain.
const void* find_caller(const hugefirst_request& request) noexcept;

bool caller_matches(const Match& match, const hugefirst_request& request) noexcept;

inline bool matches(const Match& match, const hugefirst_request& request) noexcept {
  return match.admits(request.space, request.size, request.device) &&
         (match.caller.empty() || caller_matches(match, request));
}

}  // namespace hf
