// What torchrun, an MPI launcher or Slurm tells a process about its job.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace hf {

// Empty if it is not set.
std::string_view variable_in(char** environment, std::string_view name) noexcept;

struct PlaceInJob {
  std::uint64_t rank = 0;
  std::uint64_t ranks = 0;       // 0 if the launcher does not say.
  std::uint64_t ranks_here = 0;  // On this node; the same.
};

std::optional<PlaceInJob> place_in_job(char** environment) noexcept;

struct BatchJob {
  std::optional<std::uint64_t> job, step, array, task;
};

struct BatchField {
  std::optional<std::uint64_t> BatchJob::*member;
  std::string_view variable, key;
  char letter;  // After % in a path.
};

// In the order that a trace has them.
inline constexpr std::array batch_fields = {BatchField{&BatchJob::job, "SLURM_JOB_ID", "job_id", 'j'},
                                            BatchField{&BatchJob::step, "SLURM_STEP_ID", "step_id", 's'},
                                            BatchField{&BatchJob::array, "SLURM_ARRAY_JOB_ID", "array_job_id", 'A'},
                                            BatchField{&BatchJob::task, "SLURM_ARRAY_TASK_ID", "array_task_id", 'a'}};

BatchJob batch_job(char** environment) noexcept;

}  // namespace hf
