#include "core/path_template.hpp"

namespace hf {

std::optional<std::uint64_t> rank_in(char** environment) noexcept {
  // The innermost launcher first: torchrun and mpirun both run under Slurm.
  for (const std::string_view name : {"RANK=", "OMPI_COMM_WORLD_RANK=", "PMIX_RANK=", "PMI_RANK=", "SLURM_PROCID="}) {
    for (char** entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
      const std::string_view assignment = *entry;
      const auto rank = assignment.starts_with(name) ? parse_number(after(assignment, name.size())) : std::nullopt;
      if (rank) return rank;
    }
  }
  return std::nullopt;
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
