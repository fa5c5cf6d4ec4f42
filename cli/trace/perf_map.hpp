// The names of generated code, from the file that JIT compilers write for perf: "START SIZE name", in hexadecimal.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "core/text.hpp"

namespace hf::cli {

class PerfMap {
 public:
  // A later line wins, since its code has taken the place of the earlier one's. Other lines are skipped.
  explicit PerfMap(const std::filesystem::path& path) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(path, ignored)) return;
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      std::string_view rest = line;
      const std::uint64_t start = take_number(rest), end = start + take_number(rest);
      if (start == 0 || end <= start || rest.empty()) continue;
      for (auto old = by_end_.upper_bound(start); old != by_end_.end() && old->second.start < end;)
        old = by_end_.erase(old);
      by_end_[end] = {start, std::string(first(trim(rest), 2048))};
    }
  }

  // Empty if there is none.
  std::string name_at(std::uint64_t address) const {
    const auto found = by_end_.upper_bound(address);
    return found != by_end_.end() && found->second.start <= address ? found->second.name : "";
  }

 private:
  struct Code {
    std::uint64_t start;
    std::string name;
  };

  static std::uint64_t take_number(std::string_view& rest) {
    const std::string_view word = take_until(rest, " ");
    return parse_hexadecimal(after(word, word.starts_with("0x") ? 2 : 0));
  }

  std::map<std::uint64_t, Code> by_end_;
};

}  // namespace hf::cli
