#include "trace/identity.hpp"

#include <sys/auxv.h>
#include <sys/utsname.h>

#include <climits>
#include <ctime>

#include "core/launcher.hpp"
#include "os/file.hpp"
#include "os/path_template.hpp"
#include "runtime/config.hpp"

namespace hf::trace::identity {
namespace {

constinit std::array<char, PATH_MAX> folder{};
constinit std::array<char, 64> program{};
constinit std::array<char, 4 * KiB> command_buffer{};
constinit std::string_view command;
constinit std::optional<PlaceInJob> place;
constinit utsname system{};

// With the pid, this tells an exec from a new process that was given an old pid.
std::uint64_t start_ticks() noexcept {
  std::array<char, 512> buffer{};
  std::string_view fields = os::read_file("/proc/self/stat", buffer);
  fields = after(fields, fields.rfind(')'));
  for (int field = 2; field < 22; ++field) take_until(fields, " ");
  return parse_number(take_until(fields, " ")).value_or(0);
}

}  // namespace

void remember(char** environment) noexcept {
  if (os::call(SYS_getcwd, folder.data(), folder.size()) < 0) folder[0] = '.';
  const auto* const executed = static_cast<const char*>(to_pointer(getauxval(AT_EXECFN)));
  Writer{program}(base_name(executed != nullptr ? executed : "program"));
  command = os::read_file("/proc/self/cmdline", command_buffer);
  place = place_in_job(environment);
  os::call(SYS_uname, &system);
}

std::string_view starting_folder() noexcept { return folder.data(); }

void make_path_stem(Writer& path) noexcept {
  const auto pid = static_cast<std::uint64_t>(os::call(SYS_getpid));
  if (!config.trace_folder.starts_with('/')) path(folder.data(), '/');
  const Identity identity{pid, system.nodename, place ? place->rank : 0};
  expand_path(config.trace_folder, identity, path);
  begin_own_file(program.data(), identity, path);
}

void describe(Output& out) noexcept {
  timespec now{};
  os::call(SYS_clock_gettime, CLOCK_REALTIME, &now);
  out.number(static_cast<std::uint64_t>(os::call(SYS_getpid)));
  out.number(static_cast<std::uint64_t>(os::call(SYS_getppid)));
  out.number(start_ticks());
  out.number(place ? place->rank + 1 : 0);
  out.number(static_cast<std::uint64_t>(now.tv_sec * 1'000'000 + now.tv_nsec / 1000));
  out.number(config.trace_sample_bytes);
  out.number(config.threshold_bytes);
  out.text(system.nodename);
  out.text(program.data());
  out.text(command);
}

}  // namespace hf::trace::identity
