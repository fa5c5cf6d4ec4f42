// Reading statistics files, and adding them up to one job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/statistics/resident_peaks.hpp"
#include "core/statistics.hpp"

namespace hf::cli {

// Throws a runtime_error with the cause, if it is none that this release can read.
nlohmann::ordered_json read_statistics(const std::filesystem::path& path);

class JobStatistics {
 public:
  // Throws a Failure that names the file and the cause, and then has added nothing.
  void add_file(const std::filesystem::path& path);
  void add_record(const nlohmann::ordered_json& json);

  std::uint64_t processes() const { return processes_; }
  const PerSpace<PerCounter<std::uint64_t>>& counts() const { return counts_; }
  void set_program(std::string name) { program_ = std::move(name); }

  std::string summary() const;
  nlohmann::ordered_json to_json() const;

 private:
  struct RuleTotal {
    std::string text;
    std::uint64_t matches;
  };

  struct RowTotal {
    std::string label;
    std::uint64_t value;
    std::uint32_t kind;
  };

  struct Member {
    std::string program, cause;  // Of its end, if that is known and was no exit.
    std::uint64_t pid = 0;
    bool has_exited = true, is_forked = false, is_running = false;
    PerSpace<std::uint64_t> peak_bytes{};
  };

  void add(const JobStatistics& other);
  std::string ranks_text() const;
  std::string unfinished_text() const;

  std::uint64_t processes_ = 0;
  std::uint64_t pid_ = 0;
  std::string program_;
  PerSpace<std::string> policies_{};
  PerSpace<PerCounter<std::uint64_t>> counts_{};
  PerSpace<BytesByNode> bytes_by_node_{};
  std::vector<RuleTotal> rules_;
  std::vector<RowTotal> plugin_rows_;
  std::vector<std::string> notes_;
  std::map<std::uint64_t, PerSpace<std::uint64_t>> peaks_by_rank_;
  std::uint64_t launched_ranks_ = 0;
  std::set<std::string> hosts_;
  std::vector<Member> members_;
  std::vector<ProcessPeak> peaks_;  // In the same order.
  std::vector<NodeMemory> nodes_;
};

// The run of each, counted from 0. A file that cannot be read, or that no command has marked, starts none.
std::vector<std::size_t> runs_of_statistics(std::span<const std::filesystem::path> files);

// The .json files in a folder, or if it has none those below it, in order.
std::vector<std::filesystem::path> statistics_files_in(const std::filesystem::path& folder);

}  // namespace hf::cli
