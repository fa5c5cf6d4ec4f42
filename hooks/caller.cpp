#include "hooks/caller.hpp"

#include <algorithm>
#include <array>

#include "hooks/dispatch.hpp"
#include "os/loader.hpp"
#include "os/short_walk.hpp"

namespace hf {
namespace {

bool is_runtime(const void* address) noexcept {
  // Prefixes, because Python wheels carry copies such as libcudart-9335f6a2.so.12.
  constexpr std::array<std::string_view, 8> runtimes = {"libc.so",  "ld-linux",  "libstdc++",  "libc++",
                                                        "libgcc_s", "libcudart", "libcuda.so", "libhugefirst.so"};
  const std::string_view name = base_name(loader::module_path(address));
  return std::ranges::any_of(runtimes, [&](std::string_view runtime) { return name.starts_with(runtime); });
}

}  // namespace

const void* find_caller(const hugefirst_request& request) noexcept {
  Dispatch* const dispatch = hook_thread.dispatch;
  if (!this_thread.is_reentrant || dispatch == nullptr) return request.caller;
  if (dispatch->progress.found_caller == nullptr) {
    dispatch->progress.found_caller = request.caller;
    if (!is_runtime(request.caller)) return request.caller;
    walk_from(request.caller, rule_for_return_to, [&](const void* address) {
      if (is_runtime(address)) return true;
      dispatch->progress.found_caller = address;
      return false;
    });
  }
  return dispatch->progress.found_caller;
}

bool caller_matches(const Match& match, const hugefirst_request& request) noexcept {
  return match.admits_module(loader::module_path(find_caller(request)));
}

}  // namespace hf
