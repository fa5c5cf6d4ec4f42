#include "trace/description.hpp"

#include <sys/auxv.h>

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

void describe(Output& out) noexcept {
  const Identity identity = process::identity();
  out.number(identity.pid);
  out.number(static_cast<std::uint64_t>(os::call(SYS_getppid)));
  out.number(machine::start_ticks());
  out.number(process::place() ? identity.rank + 1 : 0);
  out.number(os::microseconds_since_1970());
  out.number(settings.sample_bytes);
  out.number(config.threshold_bytes);
  out.text(identity.hostname);
  out.text(program.data());
  out.text(command);
  out.text(settings.run);
  for (const BatchField& field : batch_fields) out.number((identity.job.*field.member).value_or(UINT64_MAX) + 1);
  out.number(settings.is_late ? 1 : 0);
}

}  // namespace hf::trace::description
