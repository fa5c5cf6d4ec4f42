// The statistics of processes that never exit. Each keeps a draft in the run's folder; this adds what only an onlooker
// can know, and passes it on to the file that the user asked for.
//
// A draft there starts with the process's STATS and its first folder, each ended by a NUL.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/child.hpp"
#include "core/resident.hpp"
#include "os/statistics_file.hpp"

namespace hf::cli {

class Drafts {
 public:
  Drafts(std::filesystem::path folder, const Identity& identity);

  // While the program runs, since this process may be killed with it.
  void look();

  struct Loss {
    std::uint64_t pid;
    std::string program;
    std::uint64_t peak_bytes;
    bool is_out_of_memory;
  };

  // Turns the drafts into statistics: of those that are gone, and if the program was ended by a signal, of those that
  // are about to go. Small helpers that a pipe or a shell ended are left out.
  std::vector<Loss> conclude(const Ended& child);

 private:
  struct Followed {
    std::uint64_t pid = 0, start_ticks = 0, peak_bytes = 0, passed_on_bytes = 0, seen_microseconds = 0;
    bool is_gone = false;
    std::string pattern, starting_folder;
    HighestSample sample;
    std::chrono::steady_clock::time_point measured_at{}, passed_on_at = std::chrono::steady_clock::now();
  };

  Followed& follow(const std::filesystem::path& draft);
  std::optional<nlohmann::ordered_json> completed(const std::filesystem::path& draft);
  void pass_on(const nlohmann::ordered_json& record, const Followed& process, Stage stage, bool may_share) const;
  static void measure(Followed& process);
  void credit_child(const Ended& child) const;

  std::filesystem::path folder_;
  Identity identity_;
  std::optional<std::uint64_t> earlier_kills_;
  std::map<std::filesystem::path, Followed> followed_;
};

}  // namespace hf::cli
