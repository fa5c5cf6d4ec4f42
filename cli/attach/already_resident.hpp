// What a running process has resident, by kind, from its mappings alone.
#pragma once

#include <map>
#include <string>

#include "cli/job/process_table.hpp"
#include "cli/job/smaps.hpp"

namespace hf::cli {

using BytesByKind = std::map<std::string, std::uint64_t>;

// A page that several processes have is divided among them.
inline BytesByKind resident_by_kind(const ProcessState& process) {
  constexpr std::size_t max_guard_bytes = 64 * KiB;
  BytesByKind kinds;
  std::uintptr_t guard_end = 0, data_end = 0;
  for_each_mapping(read_text(process.folder + "smaps"), [&](const SmapsEntry& mapping) {
    const bool has_file = mapping.inode != 0;
    const std::uint64_t anonymous = mapping.is_shared ? 0 : std::min(mapping.divided_anonymous(), mapping.divided);
    // A module's zeros follow its data, and a thread's stack follows its guard.
    const bool is_static = has_file || (mapping.span.start == data_end && mapping.name.empty());
    const bool is_stack = mapping.name == "[stack]" || mapping.span.start == guard_end;
    kinds[is_stack ? "stacks" : is_static ? "static" : "heap_and_mappings"] += anonymous + mapping.own_hugetlb;
    const bool is_memory =
        mapping.is_shared && (mapping.name.starts_with("/dev/") || mapping.name.ends_with(" (deleted)"));
    kinds[is_memory ? "shared" : "files"] += mapping.divided - anonymous + mapping.shared_hugetlb;
    if (mapping.permissions == "---p" && !has_file && mapping.span.size() <= max_guard_bytes)
      guard_end = mapping.span.end;
    if (mapping.permissions == "rw-p" && has_file) data_end = mapping.span.end;
  });
  return kinds;
}

}  // namespace hf::cli
