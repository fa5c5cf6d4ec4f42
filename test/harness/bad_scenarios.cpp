// Scenarios that end in ways which could be taken for a skip. verdicts_test.cpp runs them.
#include <cstdio>

#include "test/harness/scenario.hpp"

using namespace test;

SCENARIO(only_skips, {"bare"}) { skip("on purpose"); }

SCENARIO(complains_and_skips, {"bare"}) {
  std::fputs("something is wrong\n", stderr);
  skip("on purpose");
}

SCENARIO(skips_after_its_child_failed, {"bare"}) {
  in_child([] { CHECK(false); });
  skip("on purpose");
}

SCENARIO(fails_in_one_setting_and_skips_in_the_next, {"bare", "bare & POLICY=off"}) {
  CHECK_EQ(option("POLICY"), "off");
  skip("on purpose");
}

SCENARIO(exits_with_the_status_of_a_skip, {"bare"}) { _exit(skip_status); }

SCENARIO(needs_an_unknown_ability, {"bare"}) { need("a miracle"); }
