// A cgroup for the length of a test, which is skipped where there can be none.
#pragma once

#include <sys/stat.h>

#include <string>

#include <unistd.h>

#include "core/size.hpp"
#include "test/harness/process.hpp"

namespace test {

[[noreturn]] void skip(const std::string& why);

class Cgroup {
 public:
  // One of version 1 serves only for memory.
  enum class Version : bool { two, any };

  explicit Cgroup(Version wanted = Version::two) {
    if (std::getenv("ALLOW_SYSTEM_CHANGES") == nullptr)
      skip("it makes a cgroup (scripts/guests, or scripts/test --change-system)");
    const std::string groups = read_file("/proc/self/cgroup");
    is_version_1_ = wanted == Version::any && contains(groups, ":memory:");
    if (!is_version_1_ && !groups.starts_with("0::")) skip("it needs cgroups of version 2 (scripts/guests)");
    const std::string own = is_version_1_ ? "/memory" + split(groups, ":memory:").at(1) : groups.substr(3);
    path_ = "/sys/fs/cgroup" + split(own, "\n").at(0) + "/hugefirst-test-" + std::to_string(getpid());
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

  void limit_memory(std::size_t bytes) const {
    set(is_version_1_ ? "memory.limit_in_bytes" : "memory.max", std::to_string(bytes / hf::MiB * hf::MiB));
  }

  std::size_t peak_bytes() const {
    return std::stoul(read_file(path_ + (is_version_1_ ? "/memory.max_usage_in_bytes" : "/memory.peak")));
  }

  void enter() const { write_file(path_ + "/cgroup.procs", std::to_string(getpid())); }

 private:
  std::string path_;
  bool is_version_1_ = false;
};

}  // namespace test
