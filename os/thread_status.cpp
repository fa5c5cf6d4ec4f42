#include "os/thread_status.hpp"

#include <sys/resource.h>

#include <array>

#include "core/size.hpp"
#include "os/file.hpp"

namespace hf::os::thread_status {
namespace {

Status read_status(const char* path) noexcept {
  constexpr std::array<std::string_view, 6> bounds = {"Uid",        "Gid",     "Groups",
                                                      "NoNewPrivs", "Seccomp", "Seccomp_filters"};
  Status status;
  std::array<char, 4 * KiB> buffer;
  for_each_line(path, buffer, [&](std::string_view line) {
    const std::string_view name = take_until(line, ":"), value = trim(line);
    if (name == "State") status.is_known = true, status.has_ended = value.starts_with('Z');
    if (name == "SigPnd") status.has_signal = parse_hexadecimal(value) != 0;
    if (name == "Threads") status.threads = parse_number(value).value_or(0);
    if (name == "FDSize") status.descriptor_slots = parse_number(value).value_or(0);
    if (name == "CapPrm") status.permitted = parse_hexadecimal(value);
    if (name == "CapEff") status.effective = parse_hexadecimal(value);
    if (std::ranges::find(bounds, name) != bounds.end()) {
      for (const char letter : line) status.bounds = status.bounds * 131 + static_cast<unsigned char>(letter);
    }
    return true;
  });
  return status;
}

std::uint64_t field_of_stat(int number) noexcept {
  std::array<char, 2 * KiB> buffer;
  return parse_number(trim(stat_field(read_file("/proc/self/stat", buffer), number))).value_or(0);
}

}  // namespace

Status of_this_thread() noexcept { return read_status("/proc/thread-self/status"); }
Status of_main_thread() noexcept { return read_status("/proc/self/status"); }

int exit_status_of_main_thread() noexcept { return static_cast<int>(field_of_stat(52) >> 8U & 0xffU); }

long page_faults() noexcept {
  rusage usage{};
  return call(SYS_getrusage, RUSAGE_SELF, &usage) == 0 ? usage.ru_minflt : static_cast<long>(field_of_stat(10));
}

}  // namespace hf::os::thread_status
