#include "cli/launch/signal_probe.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "os/libc.hpp"

namespace hf::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct Report {
  Clock::time_point time;
  long signal;
};

}  // namespace

void SignalProbe::serve() {
  sigset_t all;
  sigfillset(&all);
  while (true) {
    const int signal = sigwaitinfo(&all, nullptr);
    const Report report{Clock::now(), signal};
    if (signal > 0 && write(STDOUT_FILENO, &report, sizeof report) < 0) _exit(0);
  }
}

SignalProbe::SignalProbe() {
  std::array<int, 2> ends{};
  const pid_t parent = getpid();
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  if ((pid_ = fork()) == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    fcntl(dup2(ends[1], STDOUT_FILENO), F_SETFD, 0);
    // Before Linux 5.9 it keeps them until it ends with us.
    syscall(SYS_close_range, STDERR_FILENO, ~0U, 0);
    // Without the preload, which would count it as one of the job's processes.
    unsetenv("LD_PRELOAD");
    if (getppid() == parent) execl("/proc/self/exe", name.data(), nullptr);
    _exit(0);
  }
  close(ends[1]);
  reports_ = ends[0];
}

SignalProbe::~SignalProbe() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  close(reports_);
}

bool SignalProbe::has_seen(int signal) {
  // systemd and Slurm signal a job's processes one by one, so the two may come a little apart.
  constexpr int patience_ms = 100;
  for (const auto start = Clock::now();;) {
    const auto earlier = seen_.extract(signal);
    if (earlier && start - earlier.mapped() < 500ms) return true;
    pollfd waiting{reports_, POLLIN, 0};
    Report report{};
    if (poll(&waiting, 1, patience_ms) <= 0 || read(reports_, &report, sizeof report) != sizeof report) return false;
    seen_[static_cast<int>(report.signal)] = report.time;
  }
}

}  // namespace hf::cli
