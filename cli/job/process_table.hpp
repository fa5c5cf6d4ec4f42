// What /proc says of other processes, read at most once in each look at a job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace hf::cli {

// Empty if it cannot be read.
std::string read_text(const std::string& path);

// The value of "NAME: 12 kB" or "NAME 12" among such lines, or 0.
std::uint64_t field_in(std::string_view lines, std::string_view name);

// The last number of a line of /proc/PID/status, or 0.
std::uint64_t last_in_status(std::uint64_t pid, std::string_view key);

struct ProcessState {
  std::uint64_t pid = 0, parent_pid = 0, start_ticks = 0, faults = 0;
  bool is_forked = false;  // It has not called exec since.
  std::string program;     // The kernel's short name.
  std::string folder;      // In /proc: its own, or another thread's once the main one has ended.
  std::uint64_t anonymous_bytes = 0, file_bytes = 0, shared_bytes = 0, hugetlb_bytes = 0, page_table_bytes = 0;
  std::uint64_t peak_bytes = 0;

  std::uint64_t resident_bytes() const { return anonymous_bytes + file_bytes + shared_bytes + hugetlb_bytes; }
};

class ProcessTable {
 public:
  // For a job that has run for some time: a peak from before the first look at a process does not count.
  void ignore_earlier_peaks() { ignores_earlier_peaks_ = true; }

  void begin_look();

  // Null if it has ended. Valid until the next look.
  const ProcessState* find(std::uint64_t pid);

 private:
  struct Entry {
    ProcessState state;
    std::uint64_t look = 0, resident_pages = 0;
    std::optional<std::uint64_t> first_peak_bytes;
    bool is_alive = false;
  };

  bool read(std::uint64_t pid, Entry& entry) const;

  std::map<std::uint64_t, Entry> entries_;
  std::uint64_t look_ = 1;
  bool ignores_earlier_peaks_ = false;
};

std::vector<std::uint64_t> all_pids();

// Since 1970. The process began up to a tick later.
std::uint64_t microseconds_at_tick(std::uint64_t ticks);

}  // namespace hf::cli
