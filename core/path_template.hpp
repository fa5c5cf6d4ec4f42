// Paths in which %p, %h and %r stand for the process, the host and the rank.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/text.hpp"

namespace hf {

struct Identity {
  std::uint64_t pid = 0;
  std::string_view hostname;
  std::uint64_t rank = 0;
};

// The rank that torchrun, an MPI launcher or Slurm gave the process with this environment.
std::optional<std::uint64_t> rank_in(char** environment) noexcept;

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept;

// Whether each process gets a path of its own.
bool names_the_process(std::string_view pattern) noexcept;

}  // namespace hf
