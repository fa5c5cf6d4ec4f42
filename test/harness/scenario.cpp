#include "test/harness/scenario.hpp"

#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

namespace test {
namespace {

// It tells skip() from anything else that exits with the same status.
constexpr const char* skip_mark = "skipped: ";

struct Scenario {
  void (*body)();
  Settings settings;
};

std::map<std::string, Scenario>& scenarios() {
  static std::map<std::string, Scenario> table;
  return table;
}

Words& mutable_arguments() {
  static Words words;
  return words;
}

const std::map<std::string, std::string> system_files = {
    {"thp", "/sys/kernel/mm/transparent_hugepage/enabled"},
    {"2m", "/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/enabled"},
    {"hugetlb", "/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"},
    {"1g", "/sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"},
    {"overcommit", "/proc/sys/vm/overcommit_memory"}};

class SystemChanges {
 public:
  explicit SystemChanges(const std::string& settings) {
    for (const std::string& setting : split(settings, " & ")) {
      if (!setting.starts_with("system:")) continue;
      const Words parts = split(setting.substr(std::strlen("system:")), "=");
      const std::string &path = system_files.at(parts.at(0)), &value = parts.at(1);
      if (current(path) == value) continue;
      const char* const flag = std::getenv("ALLOW_SYSTEM_CHANGES");
      if (flag != nullptr && flag == std::string("1")) {
        originals_[path] = current(path);
        write_file(path, value);
      }
      if (current(path) != value)
        obstacle_ = "needs " + value + " in " + path + " (scripts/guests, or scripts/test --change-system)";
    }
  }
  SystemChanges(const SystemChanges&) = delete;
  SystemChanges& operator=(const SystemChanges&) = delete;
  ~SystemChanges() {
    for (const auto& [path, value] : originals_) write_file(path, value);
  }

  const std::string& obstacle() const { return obstacle_; }

 private:
  static std::string current(const std::string& path) {
    const std::string text = read_file(path);
    const std::size_t start = text.find('[') + 1;
    return text.substr(start, text.find_first_of("]\n") - start);
  }

  std::map<std::string, std::string> originals_;
  std::string obstacle_;
};

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

struct Totals {
  int passed = 0, failed = 0, skipped = 0;
};

void run_scenario(const std::string& name, Totals& totals) {
  for (const std::string& settings : scenarios().at(name).settings) {
    const SystemChanges changes(settings);
    const TemporaryFolder traces;
    const Outcome outcome =
        changes.obstacle().empty()
            ? run_helper(name, settings + (contains(settings, "TRACE=@") ? " & TRACE=" + traces / "" : ""))
            : Outcome{skip_status, skip_mark + changes.obstacle(), ""};
    const bool has_passed = outcome.status == 0 && outcome.err.empty();
    const bool is_skipped = outcome.status == skip_status && outcome.err.empty() && contains(outcome.out, skip_mark);
    ++(has_passed ? totals.passed : is_skipped ? totals.skipped : totals.failed);
    std::printf("%s %s [%s]",
                has_passed   ? "ok     "
                : is_skipped ? "skipped"
                             : "FAILED ",
                name.c_str(), settings.c_str());
    if (is_skipped) std::printf(": %s", outcome.out.c_str() + outcome.out.find(skip_mark) + std::strlen(skip_mark));
    if (!has_passed && !is_skipped)
      std::printf(": status %d\n%s%s", outcome.status, outcome.out.c_str(), outcome.err.c_str());
    std::puts("");
    std::fflush(stdout);
  }
}

}  // namespace

Settings each_policy(const std::string& more) {
  Settings settings;
  for (const std::string policy : {"huge_first", "huge_only", "normal_only", "huge_first_p2p", "huge_only_p2p",
                                   "normal_only_p2p", "auto", "off"}) {
    settings.push_back("POLICY=" + policy + (more.empty() ? "" : " & ") + more);
  }
  return settings;
}

Settings operator+(Settings settings, const std::string& one_more) {
  settings.push_back(one_more);
  return settings;
}

bool add_scenario(const char* name, void (*body)(), Settings settings) {
  if (!scenarios().emplace(name, Scenario{body, std::move(settings)}).second) fail(name, 0, "is defined twice");
  return true;
}

Outcome run_helper(const std::string& name, const std::string& settings, const Words& arguments) {
  Words command = {std::filesystem::read_symlink("/proc/self/exe"), "--body", name};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return run(command, settings);
}

const Words& arguments() { return mutable_arguments(); }

void skip(const std::string& why) {
  dprintf(STDOUT_FILENO, "%s%s", skip_mark, why.c_str());
  _exit(skip_status);
}

void need(const std::string& ability, std::size_t bytes) {
  if (const auto reason = machine_lacks(ability, bytes)) skip(*reason);
}

void fail(const char* file, int line, const std::string& what) {
  dprintf(STDERR_FILENO, "%s:%d: %s\n", file, line, what.c_str());
  _exit(1);
}

std::string option(const std::string& name) {
  const char* const value = std::getenv(("HUGEFIRST_" + name).c_str());
  return value != nullptr ? value : "";
}

bool is_preloaded() { return std::getenv("LD_PRELOAD") != nullptr; }

// The library writes only to the file that was descriptor 2 when the process began, so that stays in place.
std::string standard_error_of(const std::function<void()>& action) {
  const off_t start = lseek(STDERR_FILENO, 0, SEEK_END);
  CHECK_LE(0, start);
  action();
  std::string text = read_descriptor(STDERR_FILENO).substr(static_cast<std::size_t>(start));
  CHECK(ftruncate(STDERR_FILENO, start) == 0 && lseek(STDERR_FILENO, start, SEEK_SET) == start);
  return text;
}

int in_child(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    action();
    _exit(0);
  }
  CHECK(child > 0);
  int status = 0;
  while (waitpid(child, &status, 0) != child) CHECK_EQ(errno, EINTR);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace test

int main(int argc, char** argv) {
  using namespace test;
  const Words words(argv + 1, argv + argc);
  if (words.size() >= 2 && words[0] == "--body") {
    mutable_arguments().assign(words.begin() + 2, words.end());
    alarm(240);
    scenarios().at(words[1]).body();
    return 0;
  }
  Words names;
  for (const auto& [name, scenario] : scenarios()) {
    if (!scenario.settings.empty()) names.push_back(name);
  }
  if (words == Words{"--list"}) {
    for (const std::string& name : names) std::puts(name.c_str());
    return 0;
  }
  Totals totals;
  for (const std::string& word : words) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches(word, name); })) continue;
    std::printf("FAILED  %s names no scenario\n", word.c_str());
    ++totals.failed;
  }
  for (const std::string& name : names) {
    if (words.empty() || std::ranges::any_of(words, [&](const std::string& word) { return matches(word, name); }))
      run_scenario(name, totals);
  }
  std::printf("%d passed, %d failed, %d skipped\n", totals.passed, totals.failed, totals.skipped);
  if (totals.failed != 0 || totals.passed + totals.skipped == 0) return 1;
  return totals.passed == 0 ? skip_status : 0;
}
