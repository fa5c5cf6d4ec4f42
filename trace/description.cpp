#include "trace/description.hpp"

#include <sys/auxv.h>

#include <ctime>

#include "os/file.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"

namespace hf::trace::description {
namespace {

constinit std::array<char, 64> program{};
constinit std::array<char, 4 * KiB> command_buffer{};
constinit std::string_view command;

// With the pid, this tells an exec from a new process that was given an old pid.
std::uint64_t start_ticks() noexcept {
  std::array<char, 512> buffer{};
  return parse_number(stat_field(os::read_file("/proc/self/stat", buffer), 22)).value_or(0);
}

}  // namespace

void remember() noexcept {
  const auto* const executed = static_cast<const char*>(to_pointer(getauxval(AT_EXECFN)));
  Writer{program}(base_name(executed != nullptr ? executed : "program"));
  command = os::read_file("/proc/self/cmdline", command_buffer);
}

void make_path_stem(Writer& path) noexcept {
  process::expand(config.trace_folder, path);
  begin_own_file(program.data(), process::identity(), path);
}

void describe(Output& out) noexcept {
  timespec now{};
  os::call(SYS_clock_gettime, CLOCK_REALTIME, &now);
  const Identity identity = process::identity();
  out.number(identity.pid);
  out.number(static_cast<std::uint64_t>(os::call(SYS_getppid)));
  out.number(start_ticks());
  out.number(process::place() ? identity.rank + 1 : 0);
  out.number(static_cast<std::uint64_t>(now.tv_sec * 1'000'000 + now.tv_nsec / 1000));
  out.number(config.trace_sample_bytes);
  out.number(config.threshold_bytes);
  out.text(identity.hostname);
  out.text(program.data());
  out.text(command);
  out.text(config.trace_run);
}

}  // namespace hf::trace::description
