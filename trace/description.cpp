#include "trace/description.hpp"

#include <sys/auxv.h>

#include "core/trace_process.hpp"
#include "os/descriptors.hpp"
#include "os/machine.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"
#include "trace/settings.hpp"

namespace hf::trace::description {
namespace {

constinit std::array<char, 64> program{};
constinit std::array<char, 4 * KiB> command_buffer{};
constinit std::string_view command;

}  // namespace

void remember() noexcept {
  const auto* const executed = static_cast<const char*>(to_pointer(getauxval(AT_EXECFN)));
  Writer{program}(base_name(executed != nullptr ? executed : "program"));
  command = os::read_file_aside("/proc/self/cmdline", command_buffer);
}

int make_path_stem(Writer& path) noexcept {
  const Identity identity = process::identity();
  settings.is_late ? void(path(settings.folder)) : expand_path(settings.folder, identity, path);
  return begin_own_file(program.data(), identity, path);
}

void describe(std::uint64_t start_microseconds, Output& out) noexcept {
  const Identity identity = process::identity();
  ProcessSegment{.pid = identity.pid,
                 .parent_pid = static_cast<std::uint64_t>(os::call(SYS_getppid)),
                 .start_ticks = machine::start_ticks(),
                 .rank = process::place() ? std::optional<std::uint64_t>(identity.rank) : std::nullopt,
                 .start_microseconds = start_microseconds,
                 .sample_bytes = settings.sample_bytes,
                 .threshold_bytes = config.threshold_bytes,
                 .hostname = identity.hostname,
                 .program = program.data(),
                 .command = command,
                 .run = settings.run,
                 .job = identity.job,
                 .is_late = settings.is_late}
      .write(out);
}

}  // namespace hf::trace::description
