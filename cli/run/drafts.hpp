// The statistics of processes that never exit. Each keeps a draft in the run's folder; this adds what only an onlooker
// can know, and passes it on to the file that the user asked for.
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
  // The pattern is that of HUGEFIRST_STATS, or empty.
  Drafts(std::filesystem::path folder, std::string_view pattern, const Identity& identity);

  // While the program runs, since this process may be killed with it.
  void look();

  struct Loss {
    std::uint64_t pid;
    std::string program;
    std::uint64_t peak_bytes;
    bool is_out_of_memory;
  };

  // Turns the drafts of those that are gone into statistics. Small helpers that a pipe or a shell ended are left out.
  std::vector<Loss> conclude(const Ended& child);

 private:
  struct Followed {
    std::uint64_t pid = 0, start_ticks = 0, peak_bytes = 0, passed_on_bytes = 0, seen_microseconds = 0;
    bool is_gone = false;
    HighestSample sample;
    std::chrono::steady_clock::time_point measured_at{}, passed_on_at{};
  };

  Followed& follow(const std::filesystem::path& draft);
  std::optional<nlohmann::ordered_json> completed(const std::filesystem::path& draft);
  void pass_on(const nlohmann::ordered_json& record, const Followed& process, Stage stage) const;

  std::filesystem::path folder_;
  std::string pattern_;
  Identity identity_;
  std::optional<std::uint64_t> earlier_kills_;
  std::map<std::filesystem::path, Followed> followed_;
};

}  // namespace hf::cli
