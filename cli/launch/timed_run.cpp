#include "cli/launch/timed_run.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "cli/common/failure.hpp"
#include "cli/job/sampler.hpp"
#include "core/size.hpp"

namespace hf::cli {
namespace {

class Pipe {
 public:
  Pipe() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) throw Failure(1, "cannot make a pipe: {}", std::strerror(errno));
    fcntl(ends_[0], F_SETFL, O_NONBLOCK);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) close(end);
  }

  int reading_end() const { return ends_[0]; }
  int writing_end() const { return ends_[1]; }

  // Takes all that the pipe holds, and keeps the end of it and an FNV-1a hash.
  void drain() {
    std::array<char, 64 * KiB> part;  // Filled by read.
    const std::string_view text(
        part.data(), static_cast<std::size_t>(std::max<ssize_t>(read(ends_[0], part.data(), part.size()), 0)));
    for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
    tail += text;
    tail.erase(0, saturating_minus(tail.size(), 2 * KiB));
  }

  std::uint64_t hash = 0xcbf29ce484222325;
  std::string tail;

 private:
  std::array<int, 2> ends_{};
};

void give_the_same_input() {
  static const off_t start = [] {
    struct stat input {};
    return fstat(STDIN_FILENO, &input) == 0 && S_ISREG(input.st_mode) ? lseek(STDIN_FILENO, 0, SEEK_CUR) : -1;
  }();
  if (start >= 0) lseek(STDIN_FILENO, start, SEEK_SET);
  if (start < 0 && std::freopen("/dev/null", "r", stdin) == nullptr)
    throw Failure(1, "cannot open /dev/null: {}", std::strerror(errno));
}

struct WatchedSignals {
  WatchedSignals() {
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action {};
      if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) sigaddset(&watched, signal);
    }
    std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &watched, &inherited_mask);
    descriptor = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
  }

  WatchedSignals(const WatchedSignals&) = delete;
  WatchedSignals& operator=(const WatchedSignals&) = delete;
  ~WatchedSignals() {
    close(descriptor);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
  }

  bool has_interrupt() const {
    signalfd_siginfo info{};
    return read(descriptor, &info, sizeof info) > 0 && info.ssi_signo != SIGCHLD;
  }

  sigset_t inherited_mask{};
  int descriptor;
};

}  // namespace

TimedRun run_timed(const Command& command, const Variables& variables, Deadline deadline,
                   const std::function<void()>& tick) {
  using namespace std::chrono_literals;
  const WatchedSignals signals;
  give_the_same_input();
  Pipe output, errors;
  ProcessTable table;
  JobSampler sampler(table, {});
  const Deadline start = Deadline::clock::now();
  const pid_t child = fork();
  if (child < 0) throw Failure(1, "cannot start a process: {}", std::strerror(errno));
  setpgid(child, child);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &signals.inherited_mask, nullptr);
    dup2(output.writing_end(), STDOUT_FILENO);
    dup2(errors.writing_end(), STDERR_FILENO);
    set_variables(variables);
    become(command);
  }

  TimedRun run;
  rusage usage{};
  const auto look = [&] {
    table.begin_look();
    sampler.follow(static_cast<std::uint64_t>(child));
    return sampler.look();
  };
  Deadline next_look = start + 10ms;
  while (wait4(child, &run.wait_status, WNOHANG, &usage) == 0) {
    std::array<pollfd, 3> waiting = {
        {{output.reading_end(), POLLIN, 0}, {errors.reading_end(), POLLIN, 0}, {signals.descriptor, POLLIN, 0}}};
    const auto pause = std::chrono::ceil<std::chrono::milliseconds>(next_look - Deadline::clock::now());
    // The look waits if the program may have ended, so that it does not count in the time.
    poll(waiting.data(), waiting.size(), static_cast<int>(std::clamp(pause, 0ms, 200ms).count()));
    if (waiting[2].revents == 0 && Deadline::clock::now() >= next_look) next_look = Deadline::clock::now() + look();
    output.drain();
    errors.drain();
    tick();
    const bool is_interrupted = signals.has_interrupt();
    if (!is_interrupted && Deadline::clock::now() < deadline) continue;
    kill(-child, run.end == TimedRun::End::by_itself ? SIGTERM : SIGKILL);
    if (run.end != TimedRun::End::by_interrupt)
      run.end = is_interrupted ? TimedRun::End::by_interrupt : TimedRun::End::at_deadline;
    deadline = Deadline::clock::now() + 2s;
  }
  run.seconds = std::chrono::duration<double>(Deadline::clock::now() - start).count();
  if (run.end != TimedRun::End::by_itself) kill(-child, SIGKILL);
  output.drain();
  errors.drain();
  const std::uint64_t largest_bytes = static_cast<std::uint64_t>(usage.ru_maxrss) * KiB;
  look();
  sampler.note_final_peak(largest_bytes);
  run.peak_bytes = sampler.record().peak.bytes != 0 ? sampler.record().peak.bytes : largest_bytes;
  const auto seconds_in = [](timeval time) {
    return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
  };
  run.user_seconds = seconds_in(usage.ru_utime);
  run.system_seconds = seconds_in(usage.ru_stime);
  run.faults = static_cast<double>(usage.ru_minflt + usage.ru_majflt);
  run.output_hash = output.hash;
  run.last_output = output.tail;
  run.last_errors = errors.tail;
  return run;
}

}  // namespace hf::cli
