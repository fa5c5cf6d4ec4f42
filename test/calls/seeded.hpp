// The seed and the length of a random scenario, which CALLS_SEED and CALLS_LENGTH replace.
#pragma once

#include <bit>
#include <cerrno>
#include <random>

#include "test/calls/watch.hpp"
#include "test/harness/scenario.hpp"

namespace test {

// The same numbers with every C++ library, which its distributions do not promise.
class Dice {
 public:
  explicit Dice(unsigned long seed) : engine_(seed) {}

  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  const auto& among(const auto& choices) { return choices[below(std::size(choices))]; }

  // Each power of two is about as likely as the next.
  std::size_t size(std::size_t least, std::size_t most) {
    const std::size_t floor = least << below(static_cast<std::size_t>(std::bit_width(most / least - 1)));
    return floor + below(floor);
  }

 private:
  std::mt19937_64 engine_;
};

struct Seeded {
  // From now on a failure says how to replay it.
  Seeded(const std::string& scenario, unsigned long usual_seed, unsigned long usual_length)
      : seed(variable("CALLS_SEED", usual_seed)), length(variable("CALLS_LENGTH", usual_length)) {
    add_to_failures("replay: CALLS_SEED=" + std::to_string(seed) + " CALLS_LENGTH=" + std::to_string(length) + " " +
                    program_invocation_name + " " + scenario);
  }

  unsigned long seed, length;
};

}  // namespace test
