// What torchrun, an MPI launcher or Slurm tells a process about its job.
#pragma once

#include <cstdint>
#include <optional>

namespace hf {

struct PlaceInJob {
  std::uint64_t rank = 0;
  std::uint64_t ranks = 0;  // 0 if the launcher does not say.
};

std::optional<PlaceInJob> place_in_job(char** environment) noexcept;

}  // namespace hf
