// How the command speaks: its own lines go to standard error, and start with its name.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "core/text.hpp"

namespace hf::cli {

inline constexpr int usage_status = 2;

// Ends the command with one line and this status.
class Failure : public std::runtime_error {
 public:
  template <class... Arguments>
  Failure(int status, fmt::format_string<Arguments...> format, Arguments&&... arguments)
      : std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...)), status_(status) {}

  int status() const noexcept { return status_; }

 private:
  int status_;
};

template <class... Arguments>
void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  std::fputs(("hugefirst: " + fmt::format(format, std::forward<Arguments>(arguments)...) + '\n').c_str(), stderr);
}

// A user's text, made safe for a terminal.
inline std::string printable(std::string_view text) { return std::string(Text<2048>(Printable{text}).view()); }

// The same, and never cut.
inline std::string printable_line(std::string_view text) {
  std::string line;
  for (; !text.empty(); text = after(text, 128)) line += printable(first(text, 128));
  return line;
}

inline std::string bytes_text(std::uint64_t count) { return std::string(Text<32>(Bytes{count}).view()); }
inline std::string grouped(std::uint64_t count) { return std::string(Text<32>(Grouped{count}).view()); }

}  // namespace hf::cli
