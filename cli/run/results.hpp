// The statistics that a job's processes have left in the run's folder, and what the command adds to the user's files.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

#include "cli/job/node_record.hpp"

namespace hf::cli {

// Its file has the second member, a NUL, and the third.
struct Result {
  std::filesystem::path file;
  std::string users_path;  // Of the regular file to which it has gone too, if any.
  nlohmann::ordered_json statistics;
};

// Those in the folder and below it. Passes over what cannot be read: a process that outlives the program may be writing
// its file just now.
std::vector<Result> read_results(const std::filesystem::path& folder);
void write_result(const Result& result);

// A file that several processes were given has the figures of the last. It gets those of them all.
void sum_into_shared_file(std::span<const Result> results);

void add_node_memory(nlohmann::ordered_json& statistics, const NodeRecord& node);

// To the largest process's statistics, here and in the user's file.
void add_node_memory(std::span<Result> results, const NodeRecord& node);

}  // namespace hf::cli
