#include "core/path_template.hpp"

#include <cstdlib>

namespace hf {

std::uint64_t rank_from_environment() noexcept {
  // The innermost launcher first: torchrun and mpirun both run under Slurm.
  for (const char* const name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* const value = std::getenv(name);
    if (const auto rank = parse_number(value == nullptr ? "" : value)) return *rank;
  }
  return 0;
}

void expand_path(std::string_view pattern, const Identity& identity, Writer& path) noexcept {
  while (!pattern.empty()) {
    path(take_until(pattern, "%"));
    if (pattern.starts_with('p')) path(identity.pid);
    if (pattern.starts_with('h')) path(identity.hostname);
    if (pattern.starts_with('r')) path(identity.rank);
    if (pattern.starts_with('%')) path('%');
    pattern = after(pattern, 1);
  }
}

bool names_the_process(std::string_view pattern) noexcept {
  for (take_until(pattern, "%"); !pattern.empty(); take_until(pattern, "%")) {
    if (pattern.starts_with('p')) return true;
    pattern.remove_prefix(1);
  }
  return false;
}

}  // namespace hf
