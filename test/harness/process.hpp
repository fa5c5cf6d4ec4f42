// Running a program from a test.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace test {

using Words = std::vector<std::string>;

// What a test program exits with if it skipped and nothing failed.
constexpr int skip_status = 77;

struct Outcome {
  int status = 0;  // The exit status, or minus the signal.
  std::string out, err;
  long peak_kib = 0;
};

// Settings are joined by " & ", and each is one of:
//   NAME=value  HUGEFIRST_NAME, or the variable itself if it starts with + or with FAKE_CUDA_
//   bare        no preload; otherwise the library comes first in LD_PRELOAD
//   no_thp      transparent huge pages are disabled for the process
class Process {
 public:
  Process(const Words& command, const std::string& settings);

  pid_t pid() const { return pid_; }
  void wait_for_output(const std::string& text) const;
  Outcome finish();

 private:
  int out_, err_;
  pid_t pid_;
};

inline Outcome run(const Words& command, const std::string& settings = "") {
  return Process(command, settings).finish();
}

// Why this machine cannot run a test that needs the ability, if it cannot. ask_machine.c has the names.
// Only the machine may decide a skip: a broken library would otherwise excuse itself from the test that shows it.
std::optional<std::string> machine_lacks(const std::string& ability, std::size_t bytes = 4096);

Words split(const std::string& text, const std::string& separator);
inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }
std::string read_file(const std::filesystem::path& path);
std::string read_descriptor(int descriptor);
void write_file(const std::filesystem::path& path, const std::string& text);

// A path in the build folder, or in an unpacked GPU bundle: test programs are two levels down in both.
std::string built(const std::string& relative_path);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace test
