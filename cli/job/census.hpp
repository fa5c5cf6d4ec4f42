// An exact count of a job's pages, from the mappings of its processes. The kernel walks their page tables for it, which
// takes about 10 ms for each gibibyte of normal pages.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "cli/job/node_record.hpp"
#include "cli/job/process_table.hpp"
#include "cli/job/smaps.hpp"
#include "core/span.hpp"

namespace hf::cli {

struct ProcessCount {
  std::uint64_t anonymous_bytes = 0;  // With hugetlb pages.
  std::uint64_t own_bytes = 0;        // The same, with each page divided among those that have it.
  std::uint64_t resident_bytes = 0, huge_bytes = 0;
  std::vector<Span> written;  // The private mappings in which it has pages to itself.
};

class Census {
 public:
  Census();

  // The oldest process first. Nothing if its mappings may not be read.
  std::optional<ProcessCount> add(const ProcessState& process);

  // Those of the processes that were added since the last call, the largest first. Shared memory counts whole, whoever
  // has touched it, and for as long as a file that the job has written is there.
  std::vector<MappedObject> finish();

 private:
  // The IDs of System V segments are not inodes.
  using Key = std::tuple<dev_t, ino_t, bool>;

  struct Object : MappedObject {
    std::uint64_t mapped_bytes = 0;
    std::optional<struct stat> status;
  };

  void add_mapping(const ProcessState& process, const SmapsEntry& mapping, ProcessCount& count);
  void add_open_files(const ProcessState& process);
  bool is_in_memory_folder(std::string_view path) const;
  bool is_new(const struct stat& status) const;

  std::set<dev_t> memory_devices_;
  std::vector<std::string> memory_folders_;
  std::map<Key, Object> objects_;
  std::map<Key, std::string> written_files_;
  std::uint64_t start_microseconds_;
};

}  // namespace hf::cli
