#include "runtime/process.hpp"

#include <sys/utsname.h>

#include <fcntl.h>
#include <sys/auxv.h>
#include <array>
#include <climits>

#include "core/size.hpp"
#include "os/syscall.hpp"

namespace hf::process {
namespace {

constinit std::array<char, PATH_MAX> folder{}, home{}, executable{};
constinit BatchJob known_job;
constinit std::optional<Program> known_program;
constinit std::optional<PlaceInJob> known_place;
constinit utsname system{};

}  // namespace

void remember(char** environment) noexcept {
  if (os::call(SYS_getcwd, folder.data(), folder.size()) < 0 || folder[0] != '/') Writer{folder}('.');
  known_place = place_in_job(environment);
  known_job = batch_job(environment);
  Writer{home}(variable_in(environment, "HOME"));
  os::call(SYS_uname, &system);
}

std::string_view starting_folder() noexcept { return folder.data(); }

std::optional<PlaceInJob> place() noexcept { return known_place; }

// Its callers are start-up, and then those that hold the lock on hooks.
const Program& program() noexcept {
  if (known_program) return *known_program;
  os::call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", executable.data(), executable.size() - 1);
  const auto* const started = static_cast<const char*>(to_pointer(getauxval(AT_EXECFN)));
  return *(known_program = Program{executable.data(), started != nullptr && getauxval(AT_SECURE) == 0 ? started : ""});
}

Identity identity() noexcept {
  const PlaceInJob own = known_place.value_or(PlaceInJob{});
  return {static_cast<std::uint64_t>(os::call(SYS_getpid)),
          system.nodename,
          own.rank,
          own.ranks,
          known_job,
          home.data(),
          starting_folder()};
}

}  // namespace hf::process
