#include "trace/description.hpp"

#include <sys/auxv.h>

#include "os/file.hpp"
#include "os/machine.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"

namespace hf::trace::description {
namespace {

constinit std::array<char, 64> program{};
constinit std::array<char, 4 * KiB> command_buffer{};
constinit std::string_view command;

}  // namespace

void remember() noexcept {
  const auto* const executed = static_cast<const char*>(to_pointer(getauxval(AT_EXECFN)));
  Writer{program}(base_name(executed != nullptr ? executed : "program"));
  command = os::read_file("/proc/self/cmdline", command_buffer);
}

int make_path_stem(Writer& path) noexcept {
  const Identity identity = process::identity();
  expand_path(config.trace_folder, identity, path);
  return begin_own_file(program.data(), identity, path);
}

void describe(Output& out) noexcept {
  const Identity identity = process::identity();
  out.number(identity.pid);
  out.number(static_cast<std::uint64_t>(os::call(SYS_getppid)));
  out.number(machine::start_ticks());
  out.number(process::place() ? identity.rank + 1 : 0);
  out.number(os::microseconds_since_1970());
  out.number(config.trace_sample_bytes);
  out.number(config.threshold_bytes);
  out.text(identity.hostname);
  out.text(program.data());
  out.text(command);
  out.text(config.trace_run);
  for (const BatchField& field : batch_fields) out.number((identity.job.*field.member).value_or(UINT64_MAX) + 1);
}

}  // namespace hf::trace::description
