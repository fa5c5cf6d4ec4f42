// Where the processes of a job keep their records, for the command to follow and add up.
//
// The ranks of one launch on a node share a temporary folder there, and each holds a shared lock on it. So the last to
// leave knows that it is, even if others were killed, and none waits for another.
#pragma once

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
  std::filesystem::path of_this_rank() const { return path_ / own_name_; }

  bool is_shared() const { return place_.has_value(); }

  // Whether this process was the last, and now has the folder to itself.
  bool leave(bool has_succeeded);

 private:
  explicit RunFolder(std::filesystem::path path, std::optional<PlaceInJob> place = {})
      : path_(std::move(path)), place_(place) {}

  bool enter();
  bool is_still_there() const;

  std::filesystem::path path_;
  std::string own_name_;
  std::optional<PlaceInJob> place_;  // Only in a shared folder.
  int descriptor_ = -1;              // Open for as long as the process lives.
};

}  // namespace hf::cli
