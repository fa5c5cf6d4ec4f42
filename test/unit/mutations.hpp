// Seeded damage to good input.
#pragma once

#include <random>
#include <string>

namespace test {

inline std::string mutated(std::string text, std::mt19937& random) {
  const std::string alphabet = "=<>;|,.-%'\" \t\n0123456789xkMG_*?{}[]:\\\x80\xff";
  for (auto edits = 1 + random() % 4; edits != 0; --edits) {
    const std::size_t at = random() % (text.size() + 1);
    switch (random() % 3) {
      case 0:
        text.insert(at, 1, alphabet[random() % alphabet.size()]);
        break;
      case 1:
        text.erase(at, 1 + random() % 3);
        break;
      default:
        text.insert(at, text.substr(random() % (text.size() + 1), random() % 12));
    }
  }
  return text;
}

}  // namespace test
