// Where the processes of a job leave their statistics for `hugefirst run` to add up.
//
// The ranks of one launch on a node share a temporary folder there, and each holds a shared lock on it. So the last to
// leave knows that it is, even if others were killed, and none waits for another.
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
  std::filesystem::path for_statistics() const { return path_ / own_name_; }

  // Of a rank whose launch has, or may have, other nodes.
  bool has_other_nodes() const { return place_ && place_->ranks_here != place_->ranks; }
  bool is_first() const { return is_first_; }

  // How many ranks have come, if this process was the last, and now has the folder to itself.
  std::optional<std::uint64_t> leave(bool has_succeeded);

 private:
  explicit RunFolder(std::filesystem::path path, std::optional<PlaceInJob> place = {})
      : path_(std::move(path)), place_(place) {}

  bool enter();
  bool is_still_there() const;

  std::filesystem::path path_;
  std::string own_name_;
  std::optional<PlaceInJob> place_;  // Only in a shared folder.
  int descriptor_ = -1;              // Open for as long as the process lives.
  bool is_first_ = false;
};

// The same in every rank of a launch, and in no other launch that runs meanwhile; and what tells its nodes apart.
std::string launch_name(const PlaceInJob& place);
std::string node_name();

// A very short program may end before another rank has begun. So long after the last one did, no more are expected.
inline constexpr std::chrono::seconds patience_with_ranks{2};

}  // namespace hf::cli
