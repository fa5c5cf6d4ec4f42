#include "trace/resident.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "core/stack_guards.hpp"
#include "core/text.hpp"
#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/machine.hpp"
#include "os/module_list.hpp"
#include "os/peek.hpp"

namespace hf::trace::resident {
namespace {

// Not on the stack, which may be small.
constinit std::array<char, 16 * KiB> text{};

template <class Visit>
void for_each_line(const char* path, Visit visit) noexcept {
  os::with_own_descriptors(
      [&] { os::for_each_line(path, text, [&](std::string_view line) { return visit(line), true; }); });
}

}  // namespace

Totals totals() noexcept {
  Totals sums;
  for_each_line("/proc/thread-self/status", [&](std::string_view line) {
    const std::string_view name = take_until(line, ":");
    const auto bytes = [&] { return parse_size(line).value_or(0); };
    if (name == "VmHWM") sums.peak_bytes = bytes();
    if (name == "RssAnon" || name == "HugetlbPages") sums.anonymous_bytes += bytes();
    if (name == "RssFile") sums.file_bytes = bytes();
    if (name == "RssShmem") sums.shared_bytes = bytes();
  });
  return sums;
}

std::size_t bytes_in(const os::File& pagemap, Span span) noexcept {
  if (os::sandbox::is_confined()) return 0;
  if (const auto scanned = machine::measure(pagemap, span.data(), span.size())) return scanned->resident_bytes;
  // Before Linux 6.7. This counts pages that were only read, and shared ones that only others have touched.
  // A reservation of terabytes is used from its start, if at all.
  constexpr std::size_t max_vacant_bytes = 32 * GiB;
  std::size_t bytes = 0, vacant_bytes = 0;
  for (std::uintptr_t at = span.start; at < span.end && vacant_bytes < max_vacant_bytes; at += 64 * MiB) {
    const std::size_t found = os::resident_bytes(span & Span{at, at + 64 * MiB});
    vacant_bytes = found == 0 ? vacant_bytes + 64 * MiB : 0;
    bytes += found;
  }
  return bytes;
}

StaticAndStacks static_and_stacks(bool (*is_programs)(Span) noexcept) noexcept {
  if (!os::may_open_files()) return os::with_own_descriptors([&] { return static_and_stacks(is_programs); });
  const os::File pagemap = machine::open_pagemap();
  StaticAndStacks found;
  StackGuards guards;
  for_each_line("/proc/thread-self/maps", [&](std::string_view line) {
    const std::uintptr_t start = parse_hexadecimal(take_until(line, "-"));
    const Span span = {start, parse_hexadecimal(take_until(line, " "))};
    const bool is_anonymous = line.find('/') == std::string_view::npos;
    const bool is_guarded = guards.next_is_stack(span, line.starts_with("---p") && is_anonymous);
    if (!line.starts_with("rw") || line[3] != 'p') return;
    if (const auto module = loader::module_of(span.data())) {
      found.static_bytes += bytes_in(pagemap, span & Span{0, round_up(module->span.end, page_bytes)});
    } else if (line.ends_with("[stack]") || (is_anonymous && is_guarded && !is_programs(span))) {
      found.stack_bytes += bytes_in(pagemap, span);
    }
  });
  return found;
}

}  // namespace hf::trace::resident
