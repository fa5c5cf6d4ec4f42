// What a running process has resident, by kind, from its mappings alone.
#pragma once

#include <map>
#include <string>

#include "cli/job/process_table.hpp"
#include "cli/job/smaps.hpp"
#include "core/stack_guards.hpp"

namespace hf::cli {

using BytesByKind = std::map<std::string, std::uint64_t>;

// A page that several processes have is divided among them.
inline BytesByKind resident_by_kind(const ProcessState& process) {
  BytesByKind kinds;
  StackGuards guards;
  std::uintptr_t data_end = 0;
  for_each_mapping(read_text(process.folder + "smaps"), [&](const SmapsEntry& mapping) {
    const bool has_file = mapping.inode != 0;
    const std::uint64_t anonymous = mapping.is_shared ? 0 : std::min(mapping.divided_anonymous(), mapping.divided);
    // A module's zeros follow its data.
    const bool is_static = has_file || (mapping.span.start == data_end && mapping.name.empty());
    const bool is_stack =
        guards.next_is_stack(mapping.span, mapping.permissions == "---p" && !has_file) || mapping.name == "[stack]";
    kinds[is_stack ? "stacks" : is_static ? "static" : "heap_and_mappings"] += anonymous + mapping.own_hugetlb;
    const bool is_memory =
        mapping.is_shared && (mapping.name.starts_with("/dev/") || mapping.name.ends_with(" (deleted)"));
    kinds[is_memory ? "shared" : "files"] += mapping.divided - anonymous + mapping.shared_hugetlb;
    if (mapping.permissions == "rw-p" && has_file) data_end = mapping.span.end;
  });
  return kinds;
}

}  // namespace hf::cli
