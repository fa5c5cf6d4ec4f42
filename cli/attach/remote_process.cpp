#include "cli/attach/remote_process.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cstring>

#include "cli/common/failure.hpp"
#include "cli/job/process_table.hpp"
#include "cli/job/smaps.hpp"

namespace hf::cli {
namespace {

std::string why_closed(std::uint64_t pid, int error) {
  if (error == ENOENT) return "there is no such process";
  if (error == ESRCH) return "it has ended, or is a thread of the kernel";
  if (error != EACCES && error != EPERM) return std::strerror(error);
  const std::string status = read_text(fmt::format("/proc/{}/status", pid));
  const bool is_own = status.find(fmt::format("\nUid:\t{0}\t{0}\t{0}\t", getuid())) != std::string::npos;
  const std::string scope(trim(read_text("/proc/sys/kernel/yama/ptrace_scope")));
  return fmt::format("that takes the right to debug it, and {}; try as root",
                     !is_own                          ? "it is another user's"
                     : !scope.empty() && scope != "0" ? "kernel.yama.ptrace_scope is " + scope
                                                      : "it has forbidden that, or has privileges");
}

}  // namespace

RemoteProcess::RemoteProcess(std::uint64_t pid) : pid_(pid), memory_(fmt::format("/proc/{}/mem", pid).c_str(), O_RDWR) {
  if (memory_.error() != 0) throw Failure(1, "cannot trace {}: {}", pid, why_closed(pid, memory_.error()));
  if (flock(memory_.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw Failure(1, "cannot trace {}: another hugefirst trace --pid is at it", pid);
  find_control();
  refuse(read(offsetof(RemoteControl, obstacle)).value_or(RemoteControl::turned_off));
}

// By its contents, since the library's file may have been replaced since. The first copy that is on has the program.
void RemoteProcess::find_control() {
  const std::string maps = read_text(fmt::format("/proc/{}/maps", pid_));
  bool has_library = false;
  for_each_mapping(maps, [&](const SmapsEntry& mapping) {
    if (!base_name(mapping.name).starts_with("libhugefirst") || mapping.permissions != "rw-p") return;
    has_library = true;
    std::string data(std::min(mapping.span.size(), 16 * MiB), '\0');
    if (pread(memory_.descriptor(), data.data(), data.size(), static_cast<off_t>(mapping.span.start)) < 0) return;
    const std::size_t at = data.find(RemoteControl::known_mark.data(), 0, RemoteControl::known_mark.size());
    const bool has_one = control_ != 0 && read(offsetof(RemoteControl, obstacle)) != RemoteControl::turned_off;
    if (at != std::string::npos && !has_one) control_ = mapping.span.start + at;
  });
  if (maps.empty()) throw Failure(1, "cannot trace {}: it has ended, or is a thread of the kernel", pid_);
  if (!has_library)
    throw Failure(1, "cannot trace {}: it was started without hugefirst; start it with hugefirst run -q", pid_);
  if (control_ == 0 || read(offsetof(RemoteControl, version)) != RemoteControl::known_version)
    throw Failure(1, "cannot trace {}: its libhugefirst.so is of another release than this command", pid_);
}

void RemoteProcess::refuse(std::uint64_t answer) const {
  if (answer == RemoteControl::fine) return;
  throw Failure(1, "cannot trace {}: {}", pid_,
                answer == RemoteControl::turned_off       ? "hugefirst is turned off in it"
                : answer == RemoteControl::privileged     ? "it is setuid, and such a program writes no files of ours"
                : answer == RemoteControl::confined       ? "it has confined itself, and opening a file might kill it"
                : answer == RemoteControl::traced_already ? "it writes a trace already"
                                                          : fmt::format("it cannot write to {}: {}", printable(folder_),
                                                                        std::strerror(static_cast<int>(answer))));
}

std::optional<std::uint64_t> RemoteProcess::read(std::size_t offset) const {
  std::uint64_t word = 0;
  const bool is_read = pread(memory_.descriptor(), &word, sizeof word, static_cast<off_t>(control_ + offset)) == 8;
  return is_read ? std::optional(word) : std::nullopt;
}

bool RemoteProcess::write(std::uint64_t address, const void* bytes, std::size_t size) {
  return std::cmp_equal(pwrite(memory_.descriptor(), bytes, size, static_cast<off_t>(address)), size);
}

// The process opens its fast path again after it has taken the news. With the news on both sides of the zeros, it
// never stays on the slow path with nothing to find.
void RemoteProcess::send(std::uint64_t request) {
  write(control_ + offsetof(RemoteControl, request), request);
  write(control_ + offsetof(RemoteControl, has_news), 1);
  for (std::size_t i = 0; i < std::tuple_size_v<decltype(RemoteControl::fast_path_words)>; ++i) {
    if (const auto address = read(offsetof(RemoteControl, fast_path_words) + 8 * i)) write(*address, 0);
  }
  write(control_ + offsetof(RemoteControl, has_news), 1);
}

void RemoteProcess::ask(std::uint64_t request, const std::string& folder, const std::string& run) {
  if (folder.size() >= sizeof RemoteControl::folder) throw Failure(usage_status, "the folder's path is too long");
  request_ = request;
  folder_ = folder;
  const std::string mark = run.substr(0, sizeof RemoteControl::run - 1);
  if (!write(control_ + offsetof(RemoteControl, folder), folder.c_str(), folder.size() + 1))
    throw Failure(1, "cannot trace {}: the kernel does not let its memory be written", pid_);
  write(control_ + offsetof(RemoteControl, run), mark.c_str(), mark.size() + 1);
  beat();
  send(request);
}

// It may have opened its fast path for another reason, before any malloc came.
bool RemoteProcess::beat() {
  if (read(offsetof(RemoteControl, has_news)) == 1U && read(offsetof(RemoteControl, request)) == request_)
    send(request_);
  return write(control_ + offsetof(RemoteControl, heartbeat), os::microseconds_since_1970());
}

bool RemoteProcess::has_answered() const {
  if (read(offsetof(RemoteControl, answered)) != request_) return false;
  refuse(read(offsetof(RemoteControl, answer)).value_or(RemoteControl::fine));
  return true;
}

}  // namespace hf::cli
