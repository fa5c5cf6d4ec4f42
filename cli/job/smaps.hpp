// The entries of /proc/PID/smaps.
#pragma once

#include <sys/sysmacros.h>
#include <sys/types.h>

#include <algorithm>
#include <vector>

#include "core/size.hpp"
#include "core/span.hpp"
#include "core/text.hpp"

namespace hf::cli {

inline std::string_view next_word(std::string_view& line) {
  line = after(line, line.find_first_not_of(' '));
  return take_until(line, " ");
}

struct SmapsEntry {
  Span span;
  std::string_view permissions;
  bool is_shared = false;
  dev_t device = 0;
  ino_t inode = 0;
  std::string_view name;
  std::uint64_t resident = 0, divided = 0, anonymous = 0, clean = 0, dirty = 0, huge = 0;
  std::uint64_t own_hugetlb = 0, shared_hugetlb = 0;

  explicit SmapsEntry(std::string_view line) {
    span.start = parse_hexadecimal(take_until(line, "-"));
    span.end = parse_hexadecimal(take_until(line, " "));
    permissions = next_word(line);
    is_shared = permissions.ends_with('s');
    next_word(line);
    const auto major = static_cast<unsigned>(parse_hexadecimal(take_until(line, ":")));
    device = makedev(major, static_cast<unsigned>(parse_hexadecimal(next_word(line))));
    inode = parse_number(next_word(line)).value_or(0);
    name = trim(line);
  }

  void take(std::string_view line) {
    if (line.ends_with(" 0 kB")) return;
    const std::string_view key = take_until(line, ":");
    std::uint64_t* const field = key == "Rss"                                        ? &resident
                                 : key == "Pss"                                      ? &divided
                                 : key == "Anonymous"                                ? &anonymous
                                 : key == "Private_Clean"                            ? &clean
                                 : key == "Private_Dirty"                            ? &dirty
                                 : key == "Private_Hugetlb"                          ? &own_hugetlb
                                 : key == "Shared_Hugetlb"                           ? &shared_hugetlb
                                 : key == "AnonHugePages" || key == "ShmemPmdMapped" ? &huge
                                                                                     : nullptr;
    if (field != nullptr) *field += parse_number(next_word(line)).value_or(0) * KiB;
  }

  // A private mapping of a file has pages of both kinds, and the kernel divides only their sum.
  std::uint64_t divided_anonymous() const {
    if (anonymous >= resident) return divided;
    const std::uint64_t alone = std::min(dirty, anonymous), with_others = saturating_minus(resident, clean + dirty);
    return alone +
           static_cast<std::uint64_t>(__uint128_t{anonymous - alone} * saturating_minus(divided, clean + dirty) /
                                      std::max<std::uint64_t>(with_others, 1));
  }
};

// Also for the lines of /proc/PID/maps, which have no figures.
template <class Visit>
void for_each_mapping(std::string_view lines, Visit visit) {
  std::vector<SmapsEntry> entries;
  while (!lines.empty()) {
    const std::string_view line = take_until(lines, "\n");
    // A key starts with a capital, and an address does not.
    if (!entries.empty() && !line.empty() && line[0] >= 'A' && line[0] <= 'Z') {
      entries.back().take(line);
      continue;
    }
    // The file is read in pieces. A mapping that is joined to the next between two of them is listed again.
    const SmapsEntry entry(line);
    while (!entries.empty() && !entry.span.empty() && entries.back().span.start >= entry.span.start) entries.pop_back();
    entries.push_back(entry);
  }
  for (const SmapsEntry& entry : entries) visit(entry);
}

}  // namespace hf::cli
