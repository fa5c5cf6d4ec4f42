#pragma once

#include "test/harness/catch.hpp"
#include "test/harness/process.hpp"

namespace test {

inline const std::string micro = built("test/micro");

inline Words command(Words words) {
  words.insert(words.begin(), built("bin/hugefirst"));
  return words;
}

inline Outcome hugefirst(const Words& words, const std::string& settings = "") {
  return run(command(words), "bare & " + settings);
}

}  // namespace test
