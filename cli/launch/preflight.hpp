// What `hugefirst run` can tell will not work before it starts a program.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/options.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

std::filesystem::path interpreter_or_self(const std::filesystem::path& program);

// Why the loader will not preload the library into this program, or into the interpreter of this script.
std::optional<std::string> preload_obstacle(const std::filesystem::path& program);

// Why every host request under huge_only will fail, if the configuration makes any.
std::optional<std::string> huge_only_obstacle(const Config& config);

// "PATH: cause", if statistics or traces could not be written there. Makes the folders that the library would.
std::optional<std::string> output_obstacle(std::string_view pattern, bool is_folder, const Identity& identity);

// Of the one that this process runs under, if any.
std::optional<std::string> debugger_name();

}  // namespace hf::cli
