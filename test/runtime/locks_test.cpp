#include "runtime/locks.hpp"

#include <sys/wait.h>

#include "test/harness/catch.hpp"

using namespace hf;

namespace {

bool aborts(Lock outer, Lock inner) {
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGABRT, [](int) { _exit(1); });
    close(STDERR_FILENO);
    os::Mutex first, second;
    const HeldLock held(outer, first), also_held(inner, second);
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status != 0;
}

}  // namespace

TEST_CASE("a lock that is taken out of order stops a checked build, and only that") {
  CHECK(!aborts(Lock::pinning, Lock::trace));
  CHECK(aborts(Lock::page_pool, Lock::settled) == has_checks);
  CHECK(aborts(Lock::trace, Lock::page_pool) == has_checks);
  CHECK(aborts(Lock::prefault, Lock::prefault) == has_checks);
}
