#include "cli/run/node_watch.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <climits>
#include <cstring>

#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

// In the run's folder. The first is a folder with an entry for each rank's program, and is also the lock.
constexpr const char *programs_name = "programs", *node_record_name = "node";

}  // namespace

NodeWatch::NodeWatch(const RunFolder& folder, std::string mark, std::filesystem::path trace_folder, std::string program)
    : folder_(folder), mark_(std::move(mark)), program_(std::move(program)), trace_folder_(std::move(trace_folder)) {
  const auto programs = folder.path() / programs_name;
  os::make_folder(programs.c_str());
  lock_.emplace(programs.c_str(), O_RDONLY | O_DIRECTORY);
  try_to_lead();
}

std::optional<NodeRecord> NodeWatch::last_record(const RunFolder& folder) {
  const auto path = folder.path() / node_record_name;
  return std::filesystem::exists(path) ? std::optional(read_node_record(path)) : std::nullopt;
}

void NodeWatch::try_to_lead() {
  if (sampler_ || flock(lock_->descriptor(), LOCK_EX | LOCK_NB) != 0) return;
  NodeRecord record = last_record(folder_).value_or(NodeRecord{});
  if (record.name.empty()) record.name = new_record_name(program_);
  sampler_.emplace(table_, JobSampler::Options{mark_, !trace_folder_.empty()}, std::move(record));
}

// The traces may be on a shared file system, and this command may be killed with the job. So the record is written when
// the peak has risen, and otherwise ever more rarely.
void NodeWatch::save(bool is_last) {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  const std::uint64_t bytes = sampler_->record().peak.bytes, rise = bytes - saved_bytes_;
  const auto pause = rise > std::max(saved_bytes_ / 4, 16 * MiB) ? 100ms
                     : rise > saved_bytes_ / 32                  ? 1s
                                                : std::clamp<std::chrono::nanoseconds>((now - began_) / 4, 2s, 60s);
  if (!is_last && now - saved_at_ < pause) return;
  saved_at_ = now;
  saved_bytes_ = bytes;
  NodeRecord record = sampler_->record();
  auto& kills = record.out_of_memory_microseconds;
  kills.insert(kills.end(), kills_.microseconds().begin(), kills_.microseconds().end());
  if (is_last || folder_.is_shared()) write_node_record(record, folder_.path() / node_record_name);
  if (trace_folder_.empty() || record.processes.empty()) return;
  const int error = write_node_record(record, trace_folder_ / record.name);
  // The folder is missing if nothing was traced.
  if (is_last && error != 0 && error != ENOENT)
    say("cannot write to {}: {}", printable((trace_folder_ / record.name).string()), std::strerror(error));
}

std::chrono::nanoseconds NodeWatch::look(pid_t program) {
  using namespace std::chrono_literals;
  table_.begin_look();
  kills_.look();
  if (!std::exchange(has_named_program_, true)) mkdirat(lock_->descriptor(), std::to_string(program).c_str(), 0700);
  try_to_lead();
  // Each wake-up takes a core from a rank for a moment.
  if (!sampler_)
    return std::clamp<std::chrono::nanoseconds>((std::chrono::steady_clock::now() - began_) / 10, 50ms, 2s);
  sampler_->follow(static_cast<std::uint64_t>(program));
  os::for_each_name(*lock_, [&](std::string_view name) {
    if (const auto pid = folder_.is_shared() ? parse_number(name) : std::nullopt) sampler_->follow(*pid);
  });
  const auto pause = sampler_->look();
  save(false);
  return pause;
}

void NodeWatch::look_at_end() {
  table_.begin_look();
  kills_.look();
  if (sampler_ && !sampler_->record().processes.empty()) sampler_->look();
}

void NodeWatch::finish(std::uint64_t peak_bytes, bool is_out_of_memory) {
  if (is_out_of_memory) try_to_lead();
  if (sampler_) {
    sampler_->note_final_peak(peak_bytes);
    if (is_out_of_memory) sampler_->note_out_of_memory();
    save(true);
  }
  lock_.reset();
}

}  // namespace hf::cli
