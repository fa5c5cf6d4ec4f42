#include "core/launcher.hpp"

#include <utility>

#include "core/text.hpp"

namespace hf {
namespace {

std::optional<std::uint64_t> number_in(char** environment, std::string_view prefix) noexcept {
  for (char** entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(prefix)) return parse_number(*entry + prefix.size());
  }
  return std::nullopt;
}

}  // namespace

std::optional<PlaceInJob> place_in_job(char** environment) noexcept {
  // The innermost launcher first: torchrun and mpirun both run under Slurm. A batch script has SLURM_NTASKS, and is no
  // step.
  for (const auto& [rank_name, size_name] : {std::pair("RANK=", "WORLD_SIZE="),
                                             {"OMPI_COMM_WORLD_RANK=", "OMPI_COMM_WORLD_SIZE="},
                                             {"PMIX_RANK=", "SLURM_STEP_NUM_TASKS="},
                                             {"PMI_RANK=", "PMI_SIZE="},
                                             {"SLURM_PROCID=", "SLURM_STEP_NUM_TASKS="}}) {
    if (const auto rank = number_in(environment, rank_name))
      return PlaceInJob{*rank, number_in(environment, size_name).value_or(0)};
  }
  return std::nullopt;
}

}  // namespace hf
