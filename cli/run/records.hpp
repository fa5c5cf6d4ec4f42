// The records of one rank's processes: see core/process_record.hpp. A process that exits turns its own into statistics.
// This does so for those that never do, with what only an onlooker can know.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/run/node_watch.hpp"
#include "core/process_record.hpp"
#include "os/statistics_file.hpp"

namespace hf::cli {

class Records {
 public:
  Records(std::filesystem::path folder, const Identity& identity, NodeWatch& node);

  // After each look at the node. This process may be killed with the job, so a record that has grown goes to the user's
  // file now.
  void look();

  struct Loss {
    std::uint64_t pid;
    std::string program;
    std::uint64_t peak_bytes;
    std::optional<int> wait_status;
    bool is_out_of_memory;
  };

  // Of the processes that are gone, and if the program was ended by a signal, of those that are about to go. Small
  // helpers that a pipe or a shell ended are left out.
  std::vector<Loss> conclude(const Ended& child);

 private:
  struct Followed {
    std::uint64_t pid = 0, start_ticks = 0, passed_on_bytes = 0;
    std::uint64_t resident_bytes = 0, measured_bytes = 0;  // At the last look, and when its huge pages were counted.
    bool is_gone = false;
    ProcessRecord::Seen seen{};
    std::chrono::steady_clock::time_point passed_on_at = std::chrono::steady_clock::now();
  };

  struct Snapshot {
    std::string pattern, starting_folder;
    nlohmann::ordered_json statistics;
  };

  std::filesystem::path path_of(std::uint64_t pid) const;
  void list();
  void measure(Followed& process);
  std::optional<Snapshot> snapshot_of(const Followed& process) const;
  std::string pass_on(const Snapshot& snapshot, const Followed& process, Stage stage, bool may_share) const;
  void credit_child(const Ended& child) const;

  std::filesystem::path folder_;
  Identity identity_;
  NodeWatch& node_;
  std::map<std::uint64_t, Followed> followed_;
  std::chrono::steady_clock::time_point may_measure_at_{};
};

}  // namespace hf::cli
