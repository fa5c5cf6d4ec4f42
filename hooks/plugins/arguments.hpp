// The shipped plugins take their own key=value arguments, and leave the rest to the library as conditions.
#pragma once

#include <hugefirst/hook.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <string_view>

namespace plugin {

// What follows "key=", or null.
inline const char* value_of(const char* argument, std::string_view key) noexcept {
  return std::strncmp(argument, key.data(), key.size()) == 0 && argument[key.size()] == '=' ? argument + key.size() + 1
                                                                                            : nullptr;
}

inline bool read_count(std::string_view text, std::uint64_t& count) noexcept {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc{} && end == text.end();
}

// A decimal, and what follows it. strtod would follow the program's locale.
inline bool read_decimal(std::string_view text, double& number, std::string_view& unit) noexcept {
  number = 0;
  bool has_digit = false;
  for (double weight = 1; !text.empty(); text.remove_prefix(1)) {
    if (text[0] == '.' && weight == 1) {
      weight = 0.1;
      continue;
    }
    if (text[0] < '0' || text[0] > '9') break;
    number = weight == 1 ? number * 10 + (text[0] - '0') : number + weight * (text[0] - '0');
    if (weight != 1) weight /= 10;
    has_digit = true;
  }
  unit = text;
  return has_digit;
}

// Longer than the library accepts, so that it refuses a list that has been cut.
class Conditions {
 public:
  void add(const char* word) noexcept {
    const std::size_t used = std::strlen(text_.data());
    std::snprintf(text_.data() + used, text_.size() - used, "%s ", word);
  }

  // Registers a hook for every kind of call that meets them. False if the library refuses it.
  bool watch_all_calls(decltype(hugefirst_hook::allocate) allocate, void* context) const noexcept {
    const hugefirst_hook hook = {HUGEFIRST_INTERFACE_VERSION,
                                 HUGEFIRST_HOST | HUGEFIRST_DEVICE | HUGEFIRST_PINNED,
                                 0,
                                 allocate,
                                 nullptr,
                                 context,
                                 text_.data(),
                                 HUGEFIRST_HOOK_ALL_CALLS};
    return hugefirst_hook_register(&hook) == HUGEFIRST_OK;
  }

 private:
  std::array<char, 512> text_{};
};

}  // namespace plugin
