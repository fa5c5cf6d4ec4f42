// A process writes its own trace, as its own user and in its own view of the files. If those are not the command's, it
// gets a folder in its /tmp, from which the command fetches the files.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "os/file.hpp"

namespace hf::cli {

class Staging {
 public:
  explicit Staging(std::filesystem::path output) : output_(std::move(output)) {}

  // As the process sees it. Throws a Failure if there can be none.
  std::string folder_for(std::uint64_t pid);

  // Moves the files to the output, and removes the folders.
  void fetch();

 private:
  struct Folder {
    explicit Folder(const std::string& root);

    os::File parent;
    std::string name;
    std::optional<os::File> own;  // Its owner could put a link to anything in the place of its name.
  };

  void fetch_file(const Folder& folder, const std::string& name) const;

  std::filesystem::path output_;
  std::map<std::pair<std::string, std::uint64_t>, Folder> folders_;  // By mount namespace and user.
};

}  // namespace hf::cli
