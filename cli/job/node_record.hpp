// What the sampler has seen of a job on one node. Times are in microseconds since 1970.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace hf::cli {

// Bytes over time, in a bounded number of points. Each holds until the next, and no peak is smoothed away.
struct Series {
  struct Point {
    std::uint64_t microseconds = 0, bytes = 0;
  };

  std::vector<Point> points;

  void add(std::uint64_t microseconds, std::uint64_t bytes, std::size_t max_points);
  std::uint64_t highest(std::uint64_t from, std::uint64_t to) const;
};

struct SeenProcess {
  std::uint64_t pid = 0, parent_pid = 0, start_ticks = 0, start_microseconds = 0, last_microseconds = 0;
  std::uint64_t peak_bytes = 0, sampled_resident_bytes = 0,
                sampled_huge_bytes = 0;  // The last two are a HighestSample.
  bool is_forked = false, has_ended = false;
  bool is_untraced = false;  // It ran a program of its own, of some size, that wrote no trace.
  std::string program;
  std::vector<std::string> command;
  Series resident;
};

// Pages in a range of a forked process that are copies of its parent's.
struct CopiedRange {
  std::uint64_t start = 0, end = 0, bytes = 0;
};

// A process's anonymous memory. Pages that it shares since a fork are divided among those that have them.
struct ProcessShare {
  std::uint64_t pid = 0, start_ticks = 0, bytes = 0;
  std::vector<CopiedRange> copies;
};

// A piece of shared memory, or a mapped file.
struct MappedObject {
  struct Place {
    std::uint64_t pid = 0, address = 0;  // The address is 0 if the process only has it open.
  };

  std::string name;
  std::uint64_t bytes = 0, huge_bytes = 0;
  bool is_file = false;
  std::vector<Place> places;  // In the oldest few processes.
};

struct JobMoment {
  std::uint64_t microseconds = 0;
  std::uint64_t bytes = 0;  // The next three together, or the cgroup's count.
  std::uint64_t private_bytes = 0, shared_bytes = 0, page_table_bytes = 0;
  std::uint64_t shared_huge_bytes = 0, file_bytes = 0;
  bool is_from_cgroup = false;
  std::vector<ProcessShare> processes;
  std::vector<MappedObject> objects;  // The largest first.
};

struct NodeRecord {
  static constexpr std::uint64_t latest_format = 1;
  static constexpr std::string_view extension = ".job";

  std::uint64_t format = latest_format;
  std::string hostname;
  std::string name;  // Of its file among the traces.
  std::uint64_t limit_bytes = 0;
  bool has_cgroup_limit = false;  // Or else the limit is the machine's memory.
  Series held;
  JobMoment peak;
  std::vector<SeenProcess> processes;
  std::map<std::string, std::uint64_t> already_resident;  // By kind, where the job ran before the trace began.
  std::vector<std::uint64_t> out_of_memory_microseconds;  // When the kernel was seen to have killed someone here.
};

// For a record's file: that of this command's run of a program.
std::string new_record_name(std::string_view program);

// Throws a Failure that names the file and the cause.
NodeRecord read_node_record(const std::filesystem::path& path);

// A reader sees the old file or the new one. Returns the error, or 0.
int write_node_record(const NodeRecord& record, const std::filesystem::path& path);

}  // namespace hf::cli
