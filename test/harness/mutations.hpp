// Seeded damage to good input.
#pragma once

#include <cstring>
#include <random>
#include <string>

#include "core/trace_format.hpp"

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

// So that damage gets past the checks, as only a faulty writer's would.
inline void repair_checksums(std::string& file) {
  using namespace hf;
  trace::SegmentHeader segment{};
  for (std::size_t at = sizeof(trace::FileHeader); at + sizeof segment <= file.size();
       at += sizeof segment + round_up(segment.length, 8)) {
    std::memcpy(&segment, &file[at], sizeof segment);
    if (segment.length > file.size() - at - sizeof segment) return;
    segment.checksum = trace::checksum(segment.kind, segment.length,
                                       {reinterpret_cast<std::uint8_t*>(&file[at + sizeof segment]),
                                        segment.kind == trace::SegmentKind::buffer ? 0 : segment.length});
    std::memcpy(&file[at], &segment, sizeof segment);
  }
}

}  // namespace test
