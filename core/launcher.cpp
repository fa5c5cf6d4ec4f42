#include "core/launcher.hpp"

#include "core/text.hpp"

namespace hf {
namespace {

struct Launcher {
  std::string_view rank, ranks, ranks_here;
};

// The innermost first: torchrun and mpirun both run under Slurm. A batch script has SLURM_NTASKS, and is no step.
constexpr std::array launchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"PMIX_RANK", "SLURM_STEP_NUM_TASKS", ""}, Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""}};

// "2(x3),1" is three nodes with two tasks, and one with one.
std::uint64_t tasks_of_node(std::string_view list, std::uint64_t node) noexcept {
  while (!list.empty()) {
    std::string_view run = take_until(list, ",");
    const std::uint64_t tasks = parse_number(take_until(run, "(")).value_or(0);
    run = after(run, 1);
    const std::uint64_t nodes = parse_number(take_until(run, ")")).value_or(1);
    if (node < nodes) return tasks;
    node -= nodes;
  }
  return 0;
}

}  // namespace

std::string_view variable_in(char** environment, std::string_view name) noexcept {
  for (char** entry = environment; entry != nullptr && *entry != nullptr && !name.empty(); ++entry) {
    const std::string_view text = **entry == name[0] ? *entry : "";
    if (text.starts_with(name) && after(text, name.size()).starts_with('=')) return after(text, name.size() + 1);
  }
  return {};
}

std::optional<PlaceInJob> place_in_job(char** environment) noexcept {
  const auto number = [&](std::string_view name) { return parse_number(variable_in(environment, name)); };
  for (const Launcher& launcher : launchers) {
    const auto rank = number(launcher.rank);
    if (!rank) continue;
    PlaceInJob place{*rank, number(launcher.ranks).value_or(0), number(launcher.ranks_here).value_or(0)};
    if (place.ranks_here == 0 && number("SLURM_STEP_NUM_TASKS") == place.ranks && number("SLURM_PROCID") == rank) {
      place.ranks_here = tasks_of_node(variable_in(environment, "SLURM_STEP_TASKS_PER_NODE"),
                                       number("SLURM_NODEID").value_or(UINT64_MAX));
    }
    return place;
  }
  return std::nullopt;
}

BatchJob batch_job(char** environment) noexcept {
  BatchJob job;
  for (const BatchField& field : batch_fields)
    job.*field.member = parse_number(variable_in(environment, field.variable));
  return job;
}

}  // namespace hf
