// Catch2 2 cannot skip, and its exit status counts the failures, so 77 of them would look like a skip to CTest.
// The linker puts this around Catch2's main, which can then come ready-built from the system.
#include "test/harness/process.hpp"

namespace test {
bool has_skipped = false;
}

extern "C" int __real_main(int argc, char** argv);

extern "C" int __wrap_main(int argc, char** argv) {
  if (__real_main(argc, argv) != 0) return 1;
  return test::has_skipped ? test::skip_status : 0;
}
