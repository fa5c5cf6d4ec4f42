// Where the processes of a job leave their statistics for `hugefirst run` to add up.
//
// The ranks of one launch share a folder in the working directory, which a cluster's nodes usually all see. The last
// rank to leave prints the summary, so none waits for another and no network is needed.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "core/launcher.hpp"

namespace hf::cli {

class RunFolder {
 public:
  // Says why, if there can be none.
  static std::optional<RunFolder> join();
  static std::optional<RunFolder> make_private();

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path for_statistics() const {
    return place_ ? path_ / "joined" / std::to_string(place_->rank) : path_;
  }

  // Whether this process was the last, and now has the folder to itself.
  bool leave(bool has_succeeded);

 private:
  explicit RunFolder(std::filesystem::path path, std::optional<PlaceInJob> place = {})
      : path_(std::move(path)), place_(place) {}

  bool enter();

  std::filesystem::path path_;
  std::optional<PlaceInJob> place_;  // Only in a shared folder.
  bool has_leftovers_ = false;       // Of a launch that was killed.
  std::chrono::steady_clock::time_point joined_at_ = std::chrono::steady_clock::now();
};

}  // namespace hf::cli
