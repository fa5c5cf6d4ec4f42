#include "cli/launch/preload.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "cli/common/failure.hpp"
#include "core/options.hpp"

namespace hf::cli {
namespace {

constexpr std::string_view library_name = "libhugefirst.so";

// Each with a ':' before it.
std::string other_preloads() {
  const std::string all = variable("LD_PRELOAD");
  std::string others;
  for (std::string_view rest = all; !rest.empty();) {
    const std::string_view other = take_until(rest, ": ");
    if (!other.empty() && base_name(other) != library_name) others += fmt::format(":{}", other);
  }
  return others;
}

}  // namespace

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_variables(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

std::filesystem::path find_library() {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::filesystem::path installed = (folder / HUGEFIRST_BIN_TO_LIB).lexically_normal();
  for (const std::filesystem::path& place : {installed, folder.parent_path() / "lib", folder}) {
    if (std::filesystem::exists(place / library_name)) return place / library_name;
  }
  throw Failure(usage_status, "cannot find {} in {} or beside this command", library_name,
                printable(installed.string()));
}

// First in the list, because the first malloc is the one that a program gets.
Variables preload_variables() {
  const std::filesystem::path library = find_library();
  const std::string path = library;
  if (path.find_first_of(":;$") != std::string::npos) {
    throw Failure(usage_status, "the loader cannot preload from a path with ':', ';' or '$': {}", printable(path));
  }
  if (path.find(' ') == std::string::npos) return {{"LD_PRELOAD", path + other_preloads()}};
  // LD_PRELOAD splits at spaces, and the search path does not.
  const std::string folder = library.parent_path(), search_path = variable("LD_LIBRARY_PATH");
  const bool is_first = (search_path + ':').starts_with(folder + ':');
  return {{"LD_LIBRARY_PATH", is_first ? search_path : folder + (search_path.empty() ? "" : ":") + search_path},
          {"LD_PRELOAD", std::string(library_name) + other_preloads()}};
}

std::optional<std::string> system_wide_preload() {
  std::ifstream list(system_preload_list);
  for (std::string line; std::getline(list, line);) {
    for (std::string_view rest = first(line, line.find('#')); !rest.empty();) {
      const std::string_view path = take_until(rest, ": \t\r");
      if (base_name(path).starts_with(library_name)) return std::string(path);
    }
  }
  return std::nullopt;
}

Variables without_library() {
  // An older copy knows only the second.
  return system_wide_preload() ? Variables{{"HUGEFIRST_ENABLED", "0"}, {"HUGEFIRST_POLICY", "off"}} : Variables{};
}

void remove_own_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view assignment = *entry;
    if (assignment.starts_with(option_prefix)) names.emplace_back(take_until(assignment, "="));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
  const std::string others = other_preloads();
  others.empty() ? unsetenv("LD_PRELOAD") : setenv("LD_PRELOAD", others.c_str() + 1, 1);
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + '\'';
}

}  // namespace hf::cli
