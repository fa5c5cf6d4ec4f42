// A trace file, checked and indexed. Its events stay on disk until they are replayed.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/launcher.hpp"
#include "core/trace_format.hpp"

namespace hf::cli {

struct ProcessIdentity {
  std::uint64_t pid = 0, parent_pid = 0, start_ticks = 0;
  std::optional<std::uint64_t> rank;
  std::uint64_t start_microseconds = 0;  // Since 1970.
  std::uint64_t sample_bytes = 0, threshold_bytes = 0;
  std::string hostname, program, run;
  std::vector<std::string> command;
  BatchJob job;
  bool is_late = false;  // The trace began while the process ran.
};

// A binary as it was when it ran, or a Python function.
struct Binary {
  std::string path, build_id;
  std::uint64_t file_bytes = 0, modified_nanoseconds = 0;
  std::optional<std::string> python_function;  // With its source file as the path.
  std::string python_version;                  // Of an interpreter.
  bool has_python_frames = false;
  // Of 4 GiB with generated code. Its path is that of perf's map file, and its build ID the process's host.
  std::optional<std::uint64_t> generated_start;
  bool is_label = false;  // It stands for no code, and its path is a name to be shown.

  auto operator<=>(const Binary&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

struct Module {
  Binary binary;
  std::uint64_t bias = 0, seen_microseconds = 0;
  std::optional<std::uint64_t> gone_microseconds;
  bool is_tensor_pool = false;
};

// What the parent of a killed process has added. Zeros where it has not.
struct FinalPeak {
  std::uint64_t bytes = 0, microseconds = 0, huge_bytes = 0;
  std::optional<int> wait_status{};
};

enum class Ending { exited, unfinished, exec, cut, damaged };

class TraceFile {
 public:
  // One chunk, or the contents of a buffer.
  struct Part {
    std::uint64_t offset;
    std::uint32_t length;
    std::uint32_t sequence;
    trace::SegmentKind kind;
    bool is_in_older = false;
  };

  // Throws a Failure that names the file and the cause, if not even its process can be read.
  // Under TRACE_LIMIT the file that came before it is read too, if that is there and whole.
  explicit TraceFile(std::filesystem::path path);

  static bool looks_like_one(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const ProcessIdentity& process() const { return process_; }
  const std::map<std::uint64_t, Module>& modules() const { return modules_; }
  const std::map<std::uint32_t, std::vector<Part>>& thread_buffers() const { return thread_buffers_; }

  const FinalPeak& final_peak() const { return final_peak_; }
  Ending ending() const { return ending_; }
  bool is_detached() const { return is_detached_; }        // Then it counts as exited, and its process went on.
  const std::string& problem() const { return problem_; }  // Why it is cut or damaged.

  // The first one stands.
  void note_problem(Ending ending, std::string problem);

  // Puts the part's two streams in `bytes`, one after the other. Nothing if it is damaged, which is then noted.
  std::optional<trace::Streams> read(const Part& part, std::vector<std::uint8_t>& bytes);

 private:
  struct Alone {};
  TraceFile(std::filesystem::path path, Alone);

  void join_older();
  void take_buffer_file(std::size_t half, trace::Streams& streams, std::vector<std::uint8_t>& bytes) const;
  bool copy_buffer(std::uint64_t offset, std::size_t length, trace::Streams& streams);
  bool read_at(std::uint64_t offset, void* target, std::size_t length);
  trace::FileHeader read_header();
  void index(std::uint64_t offset, std::uint64_t length, bool takes_buffers);
  std::uint64_t file_bytes();
  bool add_segment(const trace::SegmentHeader& segment, std::uint64_t offset);

  std::filesystem::path path_;
  std::ifstream file_;
  std::vector<std::uint8_t> payload_;
  bool has_process_ = false, is_detached_ = false;
  ProcessIdentity process_;
  std::map<std::uint64_t, Module> modules_;
  std::map<std::uint32_t, std::vector<Part>> thread_buffers_;
  // By offset, as they were at opening: a running process goes on writing to them.
  std::map<std::uint64_t, std::pair<trace::Streams, std::vector<std::uint8_t>>> buffers_;
  std::vector<Part> checkpoint_;
  std::uint64_t generation_ = 0;
  std::unique_ptr<TraceFile> older_;
  FinalPeak final_peak_;
  Ending ending_ = Ending::unfinished;
  std::string problem_;
};

}  // namespace hf::cli
