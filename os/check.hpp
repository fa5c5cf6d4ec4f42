// Invariants. They are checked only in a build with HUGEFIRST_CHECKS, and checking one allocates nothing.
#pragma once

#include <cstdlib>

#include "os/warn.hpp"

namespace hf {

inline constexpr bool has_checks = HUGEFIRST_CHECKS;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

[[noreturn, gnu::cold]] inline void fail_check(const char* condition, const char* file, int line) noexcept {
  die(file, ':', line, ": this does not hold: ", condition);
}

}  // namespace hf

#define HF_ASSERT(...) \
  (!::hf::has_checks || (__VA_ARGS__) ? void() : ::hf::fail_check(#__VA_ARGS__, __FILE__, __LINE__))
