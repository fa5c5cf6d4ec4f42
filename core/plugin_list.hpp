// The language of HUGEFIRST_HOOKS: "fail nth=3; './my hook.so' verbose".
#pragma once

#include <cstddef>
#include <string_view>

#include "core/rule.hpp"
#include "core/text.hpp"

namespace hf {

inline constexpr std::size_t max_plugins = 32;
inline constexpr std::size_t max_plugin_words = 64;

// Checks the form only: whether a plugin loads is known in the process that loads it.
inline bool check_plugin_list(std::string_view list, Writer& complaint) noexcept {
  std::size_t plugins = 0;
  for (std::string_view entry; !(entry = take_entry(list)).empty();) {
    if (++plugins > max_plugins) {
      complaint("there are more than ", max_plugins, " plugins");
      return false;
    }
    for (std::size_t words = 1; !trim(entry).empty(); ++words) {
      if (!take_word(entry)) {
        complaint("plugin ", plugins, " has a quote that is not closed");
        return false;
      }
      if (words > max_plugin_words) {
        complaint("plugin ", plugins, " has more than ", max_plugin_words, " words");
        return false;
      }
    }
  }
  return true;
}

}  // namespace hf
