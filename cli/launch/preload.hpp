// The environment that puts the library under a program.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace hf::cli {

using Variables = std::vector<std::pair<std::string, std::string>>;

// Empty if it is not set.
std::string variable(const char* name);
void set_variables(const Variables& variables);

// Throws a Failure if it is not where this command's package has it.
std::filesystem::path find_library();

// LD_PRELOAD with the library first, and LD_LIBRARY_PATH if its path needs that.
Variables preload_variables();

inline constexpr const char* system_preload_list = "/etc/ld.so.preload";

// The copy of the library that it names, if any.
std::optional<std::string> system_wide_preload();

// What a program needs to run as it would without that copy.
Variables without_library();

// Takes the library and its options out of this process's environment.
void remove_own_variables();

// As one word for a POSIX shell.
std::string shell_word(std::string_view text);

}  // namespace hf::cli
