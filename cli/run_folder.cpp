#include "cli/run_folder.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "cli/failure.hpp"
#include "cli/preload.hpp"

namespace hf::cli {
namespace {

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

// The same in every rank of a launch, and in no other launch that runs meanwhile.
std::string shared_name(const PlaceInJob& place) {
  std::string key = fmt::format("{} {}", getuid(), place.ranks);
  const bool is_torchrun = !variable("RANK").empty(), is_open_mpi = !variable("OMPI_COMM_WORLD_RANK").empty();
  for (const char* const name :
       {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"})
    key += ' ' + variable(name);
  // The address of a launch on one node is the same on every node.
  if (is_torchrun && variable("LOCAL_WORLD_SIZE") == variable("WORLD_SIZE")) key += ' ' + host_name();
  // These would differ between the nodes of a launcher that runs inside another.
  if (!is_torchrun) key += ' ' + variable("PMIX_NAMESPACE");
  if (!is_torchrun && !is_open_mpi) key += ' ' + variable("SLURM_STEP_ID");
  return fmt::format(".hugefirst-{:016x}", std::hash<std::string>()(key));
}

}  // namespace

bool RunFolder::enter() {
  mkdir(path_.c_str(), 0700);
  struct stat status {};
  if (lstat(path_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) return false;
  std::error_code error;
  // What this rank left here is from a launch that was killed, unless one script has started us again.
  const std::filesystem::path mark = for_statistics() / fmt::format("parent-{}", getppid());
  if (!std::filesystem::exists(mark, error)) has_leftovers_ = std::filesystem::remove_all(for_statistics(), error) != 0;
  std::filesystem::create_directories(path_ / "running" / std::to_string(place_->rank), error);
  if (!error) std::filesystem::create_directories(mark, error);
  return !error;
}

std::optional<RunFolder> RunFolder::join() {
  std::error_code error;
  if (const auto place = place_in_job(environ); place && place->ranks > 1) {
    for (const std::filesystem::path& parent :
         {std::filesystem::current_path(error), std::filesystem::temp_directory_path(error)}) {
      RunFolder shared(parent / shared_name(*place), place);
      if (parent.is_absolute() && shared.enter()) return shared;
    }
  }
  return make_private();
}

std::optional<RunFolder> RunFolder::make_private() {
  std::error_code error;
  const std::filesystem::path temporary = std::filesystem::temp_directory_path(error);
  std::string pattern = error ? "" : std::filesystem::absolute(temporary / "hugefirst-XXXXXX", error).string();
  if (!error && mkdtemp(pattern.data()) != nullptr) return RunFolder(pattern);
  say("there will be no summary: cannot make a temporary folder: {}", error ? error.message() : std::strerror(errno));
  return std::nullopt;
}

bool RunFolder::leave(bool has_succeeded) {
  using namespace std::chrono_literals;
  if (!place_) return true;
  std::error_code error;
  const auto joined = [&] {
    return static_cast<std::uint64_t>(std::distance(std::filesystem::directory_iterator(path_ / "joined", error), {}));
  };
  // A very short program may end before another rank has begun, and leftovers look like ranks that have.
  while (has_succeeded && std::chrono::steady_clock::now() - joined_at_ < 2s &&
         (has_leftovers_ || joined() < place_->ranks))
    std::this_thread::sleep_for(20ms);
  std::filesystem::remove(path_ / "running" / std::to_string(place_->rank), error);
  // The file system lets one process remove the empty folder.
  if (rmdir((path_ / "running").c_str()) != 0) return false;
  const std::filesystem::path own = fmt::format("{}-{}-{}", path_.string(), place_->rank, getpid());
  std::filesystem::rename(path_, own);
  path_ = own;
  return true;
}

}  // namespace hf::cli
