#include "cli/attach/attach.hpp"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <random>

#include "cli/attach/already_resident.hpp"
#include "cli/attach/idle_traces.hpp"
#include "cli/attach/remote_process.hpp"
#include "cli/attach/staging.hpp"
#include "cli/common/failure.hpp"
#include "cli/job/sampler.hpp"
#include "cli/report/names_command.hpp"
#include "os/machine.hpp"

namespace hf::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A new process may not have loaded the library yet.
constexpr int max_attempts = 8;

struct Member {
  std::optional<RemoteProcess> remote;
  std::uint64_t own_pid = 0;  // As it sees it, in a container.
  std::uint64_t asked_microseconds = 0, malloc_bytes = 0;
  BytesByKind already_resident;
  int attempts = 0;
  bool has_answered = false, has_refused = false;
};

class Attachment {
 public:
  Attachment(std::uint64_t pid, fs::path folder) : pid_(pid), folder_(std::move(folder)), staging_(folder_) {
    table_.ignore_earlier_peaks();
    members_[pid].remote.emplace(pid);
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error || access(folder_.c_str(), W_OK) != 0)
      throw Failure(1, "cannot write to {}: {}", printable(folder_.string()),
                    error ? error.message() : std::strerror(errno));
    sampler_.follow(pid);
  }

  // Returns the time until the next, or nothing once the process has ended.
  std::optional<std::chrono::nanoseconds> look() {
    table_.begin_look();
    const auto pause = sampler_.look();
    const bool is_first = !std::exchange(has_looked_, true);
    bool is_any_alive = false;
    for (const SeenProcess& seen : sampler_.record().processes) {
      const ProcessState* const state = seen.has_ended ? nullptr : table_.find(seen.pid);
      if (state == nullptr) continue;
      is_any_alive = true;
      if (is_first) members_[seen.pid].already_resident = resident_by_kind(*state);
      follow(seen.pid, members_[seen.pid]);
    }
    return is_any_alive ? std::optional(std::min<std::chrono::nanoseconds>(pause, 1s)) : std::nullopt;
  }

  bool has_answered() const { return members_.at(pid_).has_answered; }

  void end() {
    for (auto& [pid, member] : members_) {
      if (member.remote && member.asked_microseconds != 0) member.remote->ask_to_end();
    }
    const auto is_recording = [](const auto& each) { return each.second.remote && each.second.remote->is_recording(); };
    for (const auto last = Clock::now() + 300ms; Clock::now() < last && std::ranges::any_of(members_, is_recording);)
      usleep(2000);
    staging_.fetch();
  }

  NewTraces collect() {
    NewTraces traces{{}, sampler_.record(), {fmt::format("/proc/{}/root", pid_)}};
    NodeRecord& record = *traces.node;
    std::map<std::uint64_t, std::vector<fs::path>> open_by_pid;
    for (const fs::path& path : traces_in(folder_)) {
      try {
        const TraceFile file(path);
        if (file.process().run != run_) continue;
        traces.files.push_back(path);
        record.hostname = file.process().hostname;
        auto& open = open_by_pid[file.process().pid];
        if (file.ending() == Ending::unfinished) open.push_back(path);
      } catch (const Failure&) {
        // It is another run's, or the report says what is wrong with it.
      }
    }
    for (SeenProcess& seen : record.processes) {
      const Member& member = members_[seen.pid];
      const bool was_asked = member.asked_microseconds != 0 && !member.has_refused;
      const bool is_alive = machine::start_ticks(seen.pid) == seen.start_ticks;
      add_already_resident(member, record);
      seen.is_untraced = seen.is_untraced && !was_asked;
      seen.pid = own_pid(seen.pid);
      seen.parent_pid = own_pid(seen.parent_pid);
      const auto found = open_by_pid.find(seen.pid);
      if (found != open_by_pid.end() && is_alive) std::ranges::for_each(found->second, mark_detached);
      if (found != open_by_pid.end() || !was_asked) continue;
      const std::string command = fmt::format("{}", fmt::join(seen.command, std::string_view("\0", 1)));
      traces.files.push_back(write_empty_trace(folder_, {.pid = seen.pid,
                                                         .parent_pid = seen.parent_pid,
                                                         .start_ticks = seen.start_ticks,
                                                         .start_microseconds = member.asked_microseconds,
                                                         .hostname = record.hostname,
                                                         .program = seen.program,
                                                         .command = command,
                                                         .run = run_,
                                                         .is_late = true}));
    }
    save(record);
    return traces;
  }

 private:
  // Only the refusal of the process that was named ends the command.
  void follow(std::uint64_t pid, Member& member) {
    try {
      if (member.asked_microseconds != 0 && member.remote && !member.remote->beat()) {
        member.remote.reset();
        member.attempts = 0;
      }
      if ((!member.remote || member.asked_microseconds == 0) && member.attempts++ < max_attempts) ask(pid, member);
      if (member.remote && !member.has_answered && (member.has_answered = member.remote->has_answered()))
        member.malloc_bytes = member.remote->malloc_bytes();
    } catch (const Failure&) {
      member.has_refused = member.remote.has_value();
      if (member.has_refused) member.attempts = max_attempts;
      member.remote.reset();
      if (pid == pid_ && member.has_refused) throw;
    }
  }

  void ask(std::uint64_t pid, Member& member) {
    member.own_pid = last_in_status(pid, "NSpid");
    if (!member.remote) member.remote.emplace(pid);
    member.remote->ask(request_, staging_.folder_for(pid), run_);
    if (member.asked_microseconds == 0) member.asked_microseconds = os::microseconds_since_1970();
  }

  std::uint64_t own_pid(std::uint64_t pid) const {
    const auto member = members_.find(pid);
    return member != members_.end() && member->second.own_pid != 0 ? member->second.own_pid : pid;
  }

  // Only the process knows how much of its heap is in use.
  static void add_already_resident(const Member& member, NodeRecord& record) {
    for (auto [kind, bytes] : member.already_resident) {
      const std::uint64_t blocks = kind == "heap_and_mappings" ? std::min(bytes, member.malloc_bytes) : 0;
      if (blocks != 0) record.already_resident["malloc"] += blocks;
      record.already_resident[kind] += bytes - blocks;
    }
  }

  void save(NodeRecord& record) const {
    if (record.processes.empty()) throw Failure(1, "cannot trace {}: it has ended", pid_);
    for (ProcessShare& share : record.peak.processes) share.pid = own_pid(share.pid);
    for (MappedObject& object : record.peak.objects) {
      for (MappedObject::Place& place : object.places) place.pid = own_pid(place.pid);
    }
    record.name = new_record_name(record.processes[0].program);
    if (const int error = write_node_record(record, folder_ / record.name))
      say("cannot write to {}: {}", printable((folder_ / record.name).string()), std::strerror(error));
  }

  const std::uint64_t pid_;
  const fs::path folder_;
  const std::uint64_t request_ = std::uint64_t{std::random_device()()} << 32U | std::random_device()() | 1U;
  const std::string run_ = fmt::format("{:016x}", request_);
  Staging staging_;
  ProcessTable table_;
  JobSampler sampler_{table_, {"", true}};
  std::map<std::uint64_t, Member> members_;
  bool has_looked_ = false;
};

void record_until_the_end(Attachment& attachment, std::uint64_t pid, std::optional<std::chrono::milliseconds> duration,
                          const sigset_t& signals) {
  const auto start = Clock::now();
  bool has_spoken = false;
  while (auto pause = attachment.look()) {
    const auto passed = Clock::now() - start;
    if (!has_spoken && (has_spoken = attachment.has_answered() || passed > 500ms)) {
      say("tracing {}{}{}", pid, duration ? "" : " until Ctrl-C",
          attachment.has_answered() ? "" : "; it is idle, and begins to record at its next malloc");
    }
    if (duration && passed >= *duration) return;
    if (duration) pause = std::min<std::chrono::nanoseconds>(*pause, *duration - passed);
    const timespec wait{pause->count() / 1'000'000'000, pause->count() % 1'000'000'000};
    if (sigtimedwait(&signals, nullptr, &wait) > 0) return void(attachment.look());
  }
  say("{} has ended", pid);
}

}  // namespace

int attach(const AttachArguments& arguments, const std::string& folder) {
  // A thread's ID stands for its process.
  const std::uint64_t group = last_in_status(arguments.pid, "Tgid"), pid = group != 0 ? group : arguments.pid;
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Attachment attachment(pid, fs::absolute(folder));
  try {
    record_until_the_end(attachment, pid, arguments.duration, signals);
  } catch (const std::exception&) {
    attachment.end();
    throw;
  }
  attachment.end();
  const NewTraces traces = attachment.collect();
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  if (traces.files.empty()) throw Failure(1, "no trace was written");
  conclude_traces(traces);
  say("for more, run hugefirst report --full on {}", printable(folder));
  return 0;
}

}  // namespace hf::cli
