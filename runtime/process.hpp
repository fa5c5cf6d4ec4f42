// Who this process is, for the names and contents of its statistics and traces.
#pragma once

#include <optional>
#include <string_view>

#include "core/launcher.hpp"
#include "core/program.hpp"
#include "os/path_template.hpp"

namespace hf::process {

// At start-up, before the program can change any of it. libc may not have published the environment yet.
void remember(char** environment) noexcept;

std::string_view starting_folder() noexcept;
std::optional<PlaceInJob> place() noexcept;

// In a setuid program, only the name that its caller cannot choose.
const Program& program() noexcept;

// With the pid that it has now.
Identity identity() noexcept;

}  // namespace hf::process
