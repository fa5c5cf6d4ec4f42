// Settings with every feature on that can be left on.
#pragma once

#include "test/harness/scenario.hpp"

namespace test {

// A scenario's TRACE=@ becomes a temporary folder.
inline Settings each_feature() {
  return {"bare",
          "",
          "POLICY=auto & LIVE=1",
          "POLICY=huge_only & HOST_LIMIT=8G",
          "TRACE=@ & TRACE_SAMPLE=0 & RULES=caller=nobody policy=huge_only & HOOKS=" + built("test/guard_bytes.so"),
          "POLICY=auto & TRACE=@ & STATS=/dev/null"};
}

}  // namespace test
