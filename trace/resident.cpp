#include "trace/resident.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"
#include "os/file.hpp"
#include "os/machine.hpp"
#include "os/module_list.hpp"

namespace hf::trace::resident {
namespace {

// Not on the stack, which may be small.
constinit std::array<char, 16 * KiB> text{};
constinit std::array<std::uint8_t, 4 * KiB> pages{};

template <class Visit>
void for_each_line(const char* path, Visit visit) noexcept {
  const os::File file(path, O_RDONLY);
  std::size_t kept = 0;
  for (long got = 0; (got = os::call(SYS_read, file.descriptor(), text.data() + kept, text.size() - kept)) > 0;) {
    std::string_view rest(text.data(), kept + static_cast<std::size_t>(got));
    while (rest.find('\n') != std::string_view::npos) visit(take_until(rest, "\n"));
    kept = rest.size() % text.size();
    std::copy_n(rest.data(), kept, text.data());
  }
}

std::uintptr_t hexadecimal(std::string_view digits) noexcept {
  std::uintptr_t number = 0;
  std::from_chars(digits.begin(), digits.end(), number, 16);
  return number;
}

}  // namespace

Totals totals() noexcept {
  Totals sums;
  for_each_line("/proc/self/status", [&](std::string_view line) {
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
  if (!may_probe) return 0;
  if (const auto scanned = machine::measure(pagemap, span.data(), span.size())) return scanned->resident_bytes;
  // Before Linux 6.7. This counts pages that were only read, and shared ones that only others have touched.
  // A reservation of terabytes is used from its start, if at all.
  constexpr std::size_t max_vacant_bytes = 32 * GiB;
  std::size_t count = 0, vacant_bytes = 0;
  for (std::uintptr_t at = span.start; at < span.end && vacant_bytes < max_vacant_bytes;) {
    const std::size_t length = std::min(span.end - at, pages.size() * page_bytes), before = count;
    if (os::call(SYS_mincore, at, length, pages.data()) != 0) break;
    for (const std::uint8_t page : std::span(pages).first(length / page_bytes)) count += page & 1U;
    vacant_bytes = count == before ? vacant_bytes + length : 0;
    at += length;
  }
  return count * page_bytes;
}

Fixtures fixtures(const os::File& pagemap, bool (*is_programs)(Span) noexcept) noexcept {
  constexpr std::size_t max_guard_bytes = 64 * KiB, glibc_arena_bytes = 64 * MiB;
  Fixtures found;
  std::uintptr_t guard_end = 0;
  for_each_line("/proc/self/maps", [&](std::string_view line) {
    const std::uintptr_t start = hexadecimal(take_until(line, "-"));
    const Span span = {start, hexadecimal(take_until(line, " "))};
    const bool is_anonymous = line.find('/') == std::string_view::npos;
    if (line.starts_with("---p") && is_anonymous && span.size() <= max_guard_bytes) guard_end = span.end;
    if (!line.starts_with("rw") || line[3] != 'p') return;
    if (const auto module = loader::module_of(span.data())) {
      found.static_bytes += bytes_in(pagemap, span & Span{0, round_up(module->span.end, page_bytes)});
    } else if (line.ends_with("[stack]") ||
               (is_anonymous && start == guard_end && start % glibc_arena_bytes != 0 && !is_programs(span))) {
      found.stack_bytes += bytes_in(pagemap, span);
    }
  });
  return found;
}

}  // namespace hf::trace::resident
