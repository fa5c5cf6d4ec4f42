// A cgroup for the length of a scenario, which is skipped where there can be none.
#pragma once

#include <sys/stat.h>

#include <string>

#include "test/harness/scenario.hpp"

namespace test {

class Cgroup {
 public:
  Cgroup() {
    if (std::getenv("ALLOW_SYSTEM_CHANGES") == nullptr) skip("it makes a cgroup (scripts/guests)");
    const std::string groups = read_file("/proc/self/cgroup");
    if (!groups.starts_with("0::")) skip("it needs cgroups of version 2 (scripts/guests)");
    path_ = "/sys/fs/cgroup" + split(groups.substr(3), "\n").at(0) + "/hugefirst-test-" + std::to_string(getpid());
    if (mkdir(path_.c_str(), 0755) != 0) skip("it cannot make a cgroup");
  }
  Cgroup(const Cgroup&) = delete;
  Cgroup& operator=(const Cgroup&) = delete;
  ~Cgroup() { rmdir(path_.c_str()); }

  const std::string& path() const { return path_; }

  void set(const std::string& name, const std::string& value) const {
    write_file(path_ + '/' + name, value);
    if (read_file(path_ + '/' + name) == value + '\n') return;
    rmdir(path_.c_str());
    skip("its cgroup has no " + name + " for children");
  }

  void enter() const { write_file(path_ + "/cgroup.procs", std::to_string(getpid())); }

 private:
  std::string path_;
};

}  // namespace test
