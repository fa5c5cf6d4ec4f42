// The kernel refuses some changes of namespace to a process with several threads, and ours must not be the reason.
#include <hugefirst/types.h>
#include <sched.h>

#include "hooks/backing/loader.hpp"
#include "hooks/host/auto/helper.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" HUGEFIRST_API int unshare(int flags) noexcept {
  static constinit hf::loader::Next<int(int)> next("unshare");
  hf::helper::stop();
  return next.get()(flags);
}

extern "C" HUGEFIRST_API int setns(int descriptor, int kind) noexcept {
  static constinit hf::loader::Next<int(int, int)> next("setns");
  hf::helper::stop();
  return next.get()(descriptor, kind);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
