#include "cli/launch/child.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "cli/common/failure.hpp"
#include "cli/launch/signal_probe.hpp"
#include "core/size.hpp"

namespace hf::cli {
namespace {

constexpr int not_found_status = 127, cannot_run_status = 126;

bool is_job_control_stop(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

// The terminal and supervisors signal the whole group, and a second signal means "quit now" to many programs.
bool has_reached_program(const siginfo_t& info, pid_t child, SignalProbe& probe) {
  const bool is_from_keyboard = info.si_code == SI_KERNEL && (info.si_signo == SIGINT || info.si_signo == SIGQUIT);
  const bool is_for_group = probe.has_seen(info.si_signo) || is_from_keyboard;
  return info.si_pid == child || (is_for_group && getpgid(child) == getpgrp());
}

Ended wait_passing_signals(pid_t child, const Look& look, const sigset_t& signals, SignalProbe& probe) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  auto due = Clock::now() + 10ms;
  for (bool was_asked_to_stop = false;;) {
    if (Clock::now() >= due) {
      const auto pause = look(child);
      due = Clock::now() + pause;
    }
    const long rest = std::max<std::chrono::nanoseconds>(due - Clock::now(), 0ns).count();
    const timespec gap{rest / 1'000'000'000, rest % 1'000'000'000};
    siginfo_t info{};
    if (sigtimedwait(&signals, &info, &gap) < 0) continue;
    if (info.si_signo != SIGCHLD) {
      was_asked_to_stop = was_asked_to_stop || is_job_control_stop(info.si_signo);
      if (!has_reached_program(info, child, probe)) kill(child, info.si_signo);
      continue;
    }
    int status = 0;
    rusage usage{};
    if (wait4(child, &status, WNOHANG | WUNTRACED, &usage) != child) continue;
    if (!WIFSTOPPED(status)) return {child, status, static_cast<std::uint64_t>(usage.ru_maxrss) * KiB};
    // The shell waits for us, so we stop with the job. Not for a debugger's stop: nobody would continue us.
    if (std::exchange(was_asked_to_stop, false)) raise(SIGSTOP);
  }
}

}  // namespace

std::filesystem::path find_program(const std::string& name) {
  std::error_code ignored;
  if (name.find('/') != std::string::npos) {
    const int error = std::filesystem::is_directory(name, ignored) ? EISDIR
                      : access(name.c_str(), X_OK) == 0            ? 0
                                                                   : errno;
    if (error == 0) return name;
    throw Failure(error == ENOENT ? not_found_status : cannot_run_status, "cannot run {}: {}", printable(name),
                  std::strerror(error));
  }
  const char* const path = std::getenv("PATH");
  const std::string folders = std::string(path != nullptr ? path : "/bin:/usr/bin") + ':';
  for (std::string_view rest = folders; !rest.empty();) {
    std::filesystem::path candidate = std::filesystem::path(take_until(rest, ":")) / name;
    if (access(candidate.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(candidate, ignored)) return candidate;
  }
  throw Failure(not_found_status, "{}: command not found", printable(name));
}

void become(const Command& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int error = errno;
  say("cannot run {}: {}", printable(command[0]), std::strerror(error));
  _exit(error == ENOENT ? not_found_status : cannot_run_status);
}

Ended run_and_wait(const Command& command, const Look& look) {
  sigset_t all, inherited_mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &inherited_mask);
  // If it is ignored, there would be no child to wait for.
  const auto inherited_handler = std::signal(SIGCHLD, SIG_DFL);
  SignalProbe probe;
  const pid_t parent = getpid(), child = fork();
  if (child < 0) throw Failure(cannot_run_status, "cannot start a process: {}", std::strerror(errno));
  if (child != 0) return wait_passing_signals(child, look, all, probe);

  // SIGKILL is the one signal that we cannot pass on.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) raise(SIGKILL);
  std::signal(SIGCHLD, inherited_handler);
  sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
  become(command);
}

void end_like(int wait_status) {
  if (WIFEXITED(wait_status)) std::exit(WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  // Our core would overwrite the program's.
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  std::exit(128 + signal);
}

}  // namespace hf::cli
