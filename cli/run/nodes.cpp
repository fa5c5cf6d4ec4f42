#include "cli/run/nodes.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include "cli/failure.hpp"
#include "cli/run/folder.hpp"

namespace hf::cli {

bool NodeMeeting::is_own_folder() const {
  struct stat status {};
  return lstat(path_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

NodeMeeting::NodeMeeting(const PlaceInJob& place) : path_('.' + launch_name(place)), launched_ranks_(place.ranks) {}

void NodeMeeting::announce() const {
  if (mkdir(path_.c_str(), 0700) != 0 && !is_own_folder()) return;
  mkdir((path_ / "running").c_str(), 0700);
  mkdir((path_ / "running" / node_name()).c_str(), 0700);
}

// A node's file has the number of its ranks as its extension.
std::uint64_t NodeMeeting::ranks_handed_in() const {
  std::uint64_t ranks = 0;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path_, error))
    ranks += parse_number(after(entry.path().extension().native(), 1)).value_or(0);
  return ranks;
}

std::optional<NodeMeeting::Records> NodeMeeting::hand_in(Records records, std::uint64_t ranks,
                                                         bool has_succeeded) const {
  using namespace std::chrono_literals;
  if (!is_own_folder()) return records;
  const std::string own_name = fmt::format("{}.{}", node_name(), ranks);
  std::string lines;
  for (const auto& record : records) lines += record.dump() + '\n';
  const bool is_handed_in = (std::ofstream(path_ / own_name) << lines).flush().good();
  while (has_succeeded && std::chrono::steady_clock::now() - began_ < patience_with_ranks &&
         ranks_handed_in() < launched_ranks_)
    std::this_thread::sleep_for(500ms);
  rmdir((path_ / "running" / node_name()).c_str());
  // The file system lets one process remove the empty folder.
  if (rmdir((path_ / "running").c_str()) != 0) return is_handed_in ? std::nullopt : std::optional(std::move(records));
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(path_, error)) {
    if (entry.path().filename() != own_name) {
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) {
        if (auto record = nlohmann::ordered_json::parse(line, nullptr, false); record.is_object())
          records.push_back(std::move(record));
      }
    }
    unlink(entry.path().c_str());
  }
  rmdir(path_.c_str());
  return records;
}

}  // namespace hf::cli
