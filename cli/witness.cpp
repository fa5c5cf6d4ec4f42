#include "cli/witness.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace hf::cli {
namespace {

bool is_pending(pid_t process, int signal) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("ShdPnd:")) return (std::stoull(line.substr(7), nullptr, 16) >> (signal - 1) & 1U) != 0;
  }
  return false;
}

}  // namespace

void Witness::start() {
  const pid_t parent = getpid();
  if ((pid_ = fork()) != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  close_range(0, ~0U, 0);
  // Under another name, or `pkill hugefirst` would look like a signal to the job.
  if (getppid() == parent) execle("/bin/sleep", "sleep", "infinity", nullptr, nullptr);
  _exit(0);
}

void Witness::stop() const {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
}

bool Witness::has_seen(int signal) {
  // systemd and Slurm signal a job's processes one by one.
  for (int round = 0; round < 20; ++round, usleep(1000)) {
    if (!is_pending(pid_, signal)) continue;
    stop();
    start();
    return true;
  }
  return false;
}

}  // namespace hf::cli
