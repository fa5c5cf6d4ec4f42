#include "hooks/backing/caller.hpp"

#include <unwind.h>

#include <algorithm>
#include <array>

#include "hooks/backing/loader.hpp"
#include "hooks/backing/thread_state.hpp"

namespace hf {
namespace {

constexpr int max_frames = 128;

bool is_runtime(const void* address) noexcept {
  // Prefixes, because Python wheels carry copies such as libcudart-9335f6a2.so.12.
  constexpr std::array<std::string_view, 8> runtimes = {"libc.so",  "ld-linux",  "libstdc++",  "libc++",
                                                        "libgcc_s", "libcudart", "libcuda.so", "libhugefirst.so"};
  const std::string_view name = base_name(loader::module_path(address));
  return std::ranges::any_of(runtimes, [&](std::string_view runtime) { return name.starts_with(runtime); });
}

struct Walk {
  const void* found;  // The intercepted call's return address, until a better one is found.
  bool is_past_hooks = false;
  int frames = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* state) noexcept {
  Walk& walk = *static_cast<Walk*>(state);
  const void* const address = to_pointer(_Unwind_GetIP(context));
  if (address == nullptr || ++walk.frames > max_frames) return _URC_END_OF_STACK;
  walk.is_past_hooks = walk.is_past_hooks || address == walk.found;
  if (!walk.is_past_hooks || is_runtime(address)) return _URC_NO_REASON;
  walk.found = address;
  return _URC_END_OF_STACK;
}

}  // namespace

const void* find_caller(const hugefirst_request& request) noexcept {
  Call* const call = this_thread.call;
  if (call == nullptr) return request.caller;
  if (call->found_caller == nullptr) {
    Walk walk{request.caller};
    if (is_runtime(request.caller)) _Unwind_Backtrace(visit_frame, &walk);
    call->found_caller = walk.found;
  }
  return call->found_caller;
}

bool caller_matches(const Match& match, const hugefirst_request& request) noexcept {
  return match.admits_module(loader::module_path(find_caller(request)));
}

}  // namespace hf
