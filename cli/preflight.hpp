// What `hugefirst run` can tell will not work before it starts a program.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/options.hpp"

namespace hf::cli {

// Why the loader will not preload the library into this program, or into the interpreter of this script.
std::optional<std::string> preload_obstacle(const std::filesystem::path& program);

// Why every host request under huge_only will fail, if the configuration makes any.
std::optional<std::string> huge_only_obstacle(const Config& config);

}  // namespace hf::cli
