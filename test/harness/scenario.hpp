// Scenarios: small real programs, each run as a process of its own once for each of its settings.
//
//   program            runs them all          program NAME...   runs those, with wildcards
//   program --list     names them             program --body NAME [ARGUMENTS]   is the process itself
//
// They need no test framework, so they run on any machine. A process that prints on standard error fails, even if
// it then skips.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>

#include "test/harness/process.hpp"

namespace test {

constexpr std::size_t KiB = 1024, MiB = 1024 * KiB, GiB = 1024 * MiB;
inline const std::size_t page_size = static_cast<std::size_t>(getpagesize());

// Beyond those of Process: "system:NAME=VALUE" changes the machine, and then restores it. scenario.cpp has the names.
// They are skipped unless ALLOW_SYSTEM_CHANGES is 1.
using Settings = Words;

Settings each_policy(const std::string& more = "");
Settings operator+(Settings settings, const std::string& one_more);

bool add_scenario(const char* name, void (*body)(), Settings settings);

#define SCENARIO(name, ...)                                                                      \
  static void name();                                                                            \
  static const bool name##_added = test::add_scenario(#name, name, test::Settings(__VA_ARGS__)); \
  static void name()

// A process that only other scenarios start.
#define HELPER(name) SCENARIO(name, test::Words())

Outcome run_helper(const std::string& name, const std::string& settings, const Words& arguments = {});
const Words& arguments();

// Only for what the machine lacks, never for what a call through the library answered. need() asks by machine_lacks.
[[noreturn]] void skip(const std::string& why);
void need(const std::string& ability, std::size_t bytes = 4096);
[[noreturn]] void fail(const char* file, int line, const std::string& what);

template <class Value>
std::string show(const Value& value) {
  if constexpr (std::is_convertible_v<Value, std::string> && !std::is_null_pointer_v<Value>) {
    return '"' + std::string(value) + '"';
  } else if constexpr (std::is_pointer_v<Value> || std::is_null_pointer_v<Value>) {
    return std::to_string(reinterpret_cast<std::uintptr_t>(value));
  } else {
    return std::to_string(+value);
  }
}

// Integers are compared by value, whatever their types.
template <class Value>
auto comparable(const Value& value) {
  if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
    return static_cast<__int128>(value);
  } else {
    return value;
  }
}

template <class Left, class Right, class Compare>
void check_pair(const Left& left, const Right& right, Compare holds, const char* file, int line, const char* text) {
  if (!holds(comparable(left), comparable(right)))
    fail(file, line, text + (" with " + show(left) + " and " + show(right)));
}

#define CHECK(...) ((__VA_ARGS__) ? void() : test::fail(__FILE__, __LINE__, #__VA_ARGS__))
#define CHECK_EQ(left, right) test::check_pair(left, right, std::equal_to(), __FILE__, __LINE__, #left " == " #right)
#define CHECK_LE(left, right) test::check_pair(left, right, std::less_equal(), __FILE__, __LINE__, #left " <= " #right)
#define CHECK_HAS(text, part) \
  test::check_pair(std::string(text), std::string(part), test::contains, __FILE__, __LINE__, #text " has " #part)

// The value of HUGEFIRST_name in this process.
std::string option(const std::string& name);
bool is_preloaded();

// What was written on standard error while this ran.
std::string standard_error_of(const std::function<void()>& action);

// The exit status of a forked child that runs this, or minus its signal.
int in_child(const std::function<void()>& action);

// Hides a value from the optimiser, which knows what malloc and free mean.
template <class Value>
Value opaque(Value value) {
  asm volatile("" : "+r"(value) : : "memory");
  return value;
}

inline bool is_aligned(const void* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(opaque(address)) % alignment == 0;
}

}  // namespace test
