#include "cli/run/folder.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/job/process_table.hpp"
#include "cli/launch/preload.hpp"
#include "core/process_record.hpp"

namespace hf::cli {
namespace {

// A very short program may end before another rank has begun. So long after the last one did, no more are expected.
constexpr std::chrono::seconds patience_with_ranks{2};

// Clusters often point TMPDIR at the shared file system. The records are mapped, so one that copies on write comes
// last: when that is full, a store raises SIGBUS.
std::filesystem::path folder_on_node() {
  constexpr long xfs = 0x58465342;
  constexpr std::array<long, 4> local = {TMPFS_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, xfs};
  const std::string chosen = variable("TMPDIR");
  for (const std::string& folder : {chosen, std::string("/tmp"), std::string("/dev/shm")}) {
    struct statfs system {};
    if (statfs(folder.c_str(), &system) == 0 && std::ranges::count(local, system.f_type) != 0 &&
        access(folder.c_str(), W_OK) == 0) {
      return std::filesystem::absolute(folder);
    }
  }
  return std::filesystem::absolute(chosen.empty() ? "/tmp" : chosen);
}

// The nearest ancestor that is not this rank: the launcher's process on this node. A shell's subshell shows the shell's
// environment, so it is passed over.
std::string launcher_on_node(const PlaceInJob& place) {
  ProcessTable table;
  for (const ProcessState* process = table.find(static_cast<std::uint64_t>(getppid())); process != nullptr;
       process = table.find(process->parent_pid)) {
    std::string text = read_text(process->folder + "environ");
    std::vector<char*> environment;
    for (std::size_t at = 0; at < text.size(); at += std::strlen(&text[at]) + 1) environment.push_back(&text[at]);
    environment.push_back(nullptr);
    const auto other = place_in_job(environment.data());
    if (!process->is_forked && (!other || other->rank != place.rank || other->ranks != place.ranks))
      return fmt::format("{} {}", process->pid, process->start_ticks);
  }
  return "";
}

// The same in every rank of a launch on a node, and in no other launch. One host can stand for several nodes.
std::string launch_name(const PlaceInJob& place) {
  std::string key = fmt::format("{} {} {}", getuid(), place.ranks, host_name());
  const bool is_torchrun = !variable("RANK").empty(), is_open_mpi = !variable("OMPI_COMM_WORLD_RANK").empty();
  for (const char* const name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "MASTER_ADDR",
                                 "MASTER_PORT", "GROUP_RANK", "SLURMD_NODENAME"}) {
    key += ' ' + variable(name);
  }
  // These would differ between the ranks of a launcher that runs inside another.
  if (!is_torchrun) key += ' ' + variable("PMIX_NAMESPACE");
  if (!is_torchrun && !is_open_mpi) key += ' ' + variable("SLURM_STEP_ID");
  // Ranks that meet at a port may each have been started by hand.
  if (!is_torchrun || variable("MASTER_PORT").empty()) key += ' ' + launcher_on_node(place);
  return fmt::format("hugefirst-{:016x}", std::hash<std::string>()(key));
}

}  // namespace

bool RunFolder::is_still_there() const {
  struct stat named {
  }, held{};
  return lstat(path_.c_str(), &named) == 0 && fstat(descriptor_, &held) == 0 && named.st_ino == held.st_ino;
}

bool RunFolder::enter() {
  bool is_first = false;
  // The last rank of an earlier launch may be taking the folder away.
  do {
    close(descriptor_);
    if (mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) return false;
    descriptor_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor_ < 0 && errno == ENOENT) continue;
    struct stat status {};
    if (fstat(descriptor_, &status) != 0 || status.st_uid != geteuid()) return false;
    is_first = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
    if (!is_first && flock(descriptor_, LOCK_SH) != 0) return false;
  } while (!is_still_there());
  std::error_code error;
  if (is_first) {
    // They are from a launch that was killed.
    for (const auto& leftover : std::filesystem::directory_iterator(path_, error))
      std::filesystem::remove_all(leftover, error);
    flock(descriptor_, LOCK_SH);
  }
  own_name_ = fmt::format("{}-{}", place_->rank, getpid());
  std::filesystem::create_directories(of_this_rank() / records_folder, error);
  return !error;
}

std::optional<RunFolder> RunFolder::join() {
  if (const auto place = place_in_job(environ); place && place->ranks > 1) {
    RunFolder shared(folder_on_node() / launch_name(*place), place);
    if (shared.enter()) return shared;
  }
  return make_private();
}

std::optional<RunFolder> RunFolder::make_private() {
  std::string pattern = folder_on_node() / "hugefirst-XXXXXX";
  if (mkdtemp(pattern.data()) != nullptr && mkdir(fmt::format("{}/{}", pattern, records_folder).c_str(), 0700) == 0)
    return RunFolder(pattern);
  say("there will be no summary: cannot make a temporary folder: {}", std::strerror(errno));
  return std::nullopt;
}

bool RunFolder::leave(bool has_succeeded) {
  using namespace std::chrono_literals;
  if (!place_) return true;
  // Asking for the whole lock gives up this rank's share of it, even if the answer is no.
  while (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 && is_still_there()) {
    std::set<std::string> ranks;
    for (const auto& entry : std::filesystem::directory_iterator(path_)) {
      const std::string name = entry.path().filename();
      if (name.find('-') != std::string::npos) ranks.insert(name.substr(0, name.find('-')));
    }
    const auto quiet_time = std::filesystem::file_time_type::clock::now() - std::filesystem::last_write_time(path_);
    if (!has_succeeded || ranks.size() >= (place_->ranks_here != 0 ? place_->ranks_here : place_->ranks) ||
        std::chrono::abs(quiet_time) > patience_with_ranks) {
      const std::filesystem::path own = fmt::format("{}-{}", path_.string(), own_name_);
      std::filesystem::rename(path_, own);
      path_ = own;
      flock(descriptor_, LOCK_UN);
      return true;
    }
    flock(descriptor_, LOCK_SH);
    std::this_thread::sleep_for(20ms);
  }
  return false;
}

}  // namespace hf::cli
