// One sampler for the ranks of a launch on a node. It runs in whichever rank's command holds a lock, and the next takes
// over from its record.
#pragma once

#include <optional>

#include "cli/job/kills.hpp"
#include "cli/job/sampler.hpp"
#include "cli/launch/child.hpp"
#include "cli/run/folder.hpp"
#include "os/file.hpp"

namespace hf::cli {

class NodeWatch {
 public:
  // The record is also kept in `trace_folder`, unless that is empty.
  NodeWatch(const RunFolder& folder, std::string mark, std::filesystem::path trace_folder, std::string program);

  ProcessTable& table() { return table_; }
  const std::vector<std::uint64_t>& kills() const { return kills_.microseconds(); }

  // Null while another rank has the sampler.
  const NodeRecord* record() const { return sampler_ ? &sampler_->record() : nullptr; }

  std::chrono::nanoseconds look(pid_t program);

  // When the program has ended: the first before its records are concluded, and the second with their highest peak.
  void look_at_end();
  void finish(std::uint64_t peak_bytes, bool is_out_of_memory);

  // For the last rank.
  static std::optional<NodeRecord> last_record(const RunFolder& folder);

 private:
  void try_to_lead();
  void save(bool is_last);

  const RunFolder& folder_;
  const std::string mark_, program_;
  const std::filesystem::path trace_folder_;
  std::optional<os::File> lock_;
  ProcessTable table_;
  KillWatch kills_;
  std::optional<JobSampler> sampler_;
  bool has_named_program_ = false;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now(), saved_at_ = began_;
  std::uint64_t saved_bytes_ = 0;
};

}  // namespace hf::cli
