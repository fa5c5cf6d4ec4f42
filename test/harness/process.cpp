#include "test/harness/process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace test {
namespace {

void apply_settings(const std::string& settings) {
  Words inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) inherited.push_back(split(*entry, "=")[0]);
  for (const std::string& name : inherited) {
    if (name.starts_with("HUGEFIRST_")) unsetenv(name.c_str());
  }
  setenv("LD_PRELOAD", built("lib/libhugefirst.so").c_str(), 1);
  for (const std::string& setting : split(settings, " & ")) {
    if (setting == "bare") unsetenv("LD_PRELOAD");
    if (setting == "no_thp") prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos || setting.starts_with("system:")) continue;
    std::string name = setting.substr(0, equals);
    name = name.starts_with('+') ? name.substr(1) : name.starts_with("FAKE_CUDA_") ? name : "HUGEFIRST_" + name;
    setenv(name.c_str(), setting.c_str() + equals + 1, 1);
  }
}

[[noreturn]] void give_up(const char* call) {
  perror(call);
  std::abort();
}

int appending_file() {
  const int descriptor = memfd_create("output", MFD_CLOEXEC);
  fcntl(descriptor, F_SETFL, O_APPEND);
  return descriptor;
}

}  // namespace

Process::Process(const Words& command, const std::string& settings)
    : out_(appending_file()), err_(appending_file()), pid_(fork()) {
  if (pid_ < 0) give_up("fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(out_, STDOUT_FILENO);
  dup2(err_, STDERR_FILENO);
  apply_settings(settings);
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  perror(words[0]);
  _exit(127);
}

void Process::wait_for_output(const std::string& text) const {
  for (int round = 0; round < 30'000 && !contains(read_descriptor(out_), text); ++round) usleep(1000);
}

Outcome Process::finish() {
  int status = 0;
  rusage usage{};
  while (wait4(pid_, &status, 0, &usage) != pid_) {
    if (errno != EINTR) give_up("wait4");
  }
  Outcome outcome{WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_descriptor(out_),
                  read_descriptor(err_), usage.ru_maxrss};
  close(out_);
  close(err_);
  return outcome;
}

std::optional<std::string> machine_lacks(const std::string& ability, std::size_t bytes) {
  const Outcome answer = run({built("test/ask_machine"), ability, std::to_string(bytes)}, "bare");
  if (answer.status != 0) {
    std::fprintf(stderr, "ask_machine %s gave status %d: %s\n", ability.c_str(), answer.status, answer.err.c_str());
    std::abort();
  }
  return answer.out == "yes" ? std::nullopt : std::optional(answer.out);
}

Words split(const std::string& text, const std::string& separator) {
  Words parts;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + separator.size();
  }
  return parts;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::string read_descriptor(int descriptor) {
  std::string text;
  std::array<char, 16384> part{};
  for (ssize_t size = 0; (size = pread(descriptor, part.data(), part.size(), static_cast<off_t>(text.size()))) > 0;) {
    text.append(part.data(), static_cast<std::size_t>(size));
  }
  return text;
}

void write_file(const std::filesystem::path& path, const std::string& text) {
  std::ofstream(path, std::ios::binary) << text;
}

std::string built(const std::string& relative_path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative_path;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "hugefirst-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) std::abort();
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace test
