// How the nodes of a launch make one summary: in a hidden folder in the working directory, which they usually share.
//
// One rank of each node announces it, and one hands in what the node gathered. The last to do so is given everything.
// Where the folder is not shared or cannot be written, each node is the last.
#pragma once

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "core/launcher.hpp"

namespace hf::cli {

class NodeMeeting {
 public:
  using Records = std::vector<nlohmann::ordered_json>;

  explicit NodeMeeting(const PlaceInJob& place);

  void announce() const;

  // Nothing if another node is still running.
  std::optional<Records> hand_in(Records records, std::uint64_t ranks, bool has_succeeded) const;

 private:
  bool is_own_folder() const;
  std::uint64_t ranks_handed_in() const;

  std::filesystem::path path_;
  std::uint64_t launched_ranks_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace hf::cli
