#include "runtime/process.hpp"

#include <sys/utsname.h>

#include <array>
#include <climits>

#include "os/syscall.hpp"

namespace hf::process {
namespace {

constinit std::array<char, PATH_MAX> folder{};
constinit std::optional<PlaceInJob> known_place;
constinit utsname system{};

}  // namespace

void remember(char** environment) noexcept {
  if (os::call(SYS_getcwd, folder.data(), folder.size()) < 0 || folder[0] != '/') Writer{folder}('.');
  known_place = place_in_job(environment);
  os::call(SYS_uname, &system);
}

std::string_view starting_folder() noexcept { return folder.data(); }

std::optional<PlaceInJob> place() noexcept { return known_place; }

Identity identity() noexcept {
  return {static_cast<std::uint64_t>(os::call(SYS_getpid)), system.nodename, known_place ? known_place->rank : 0};
}

void expand(std::string_view pattern, Writer& path) noexcept {
  if (!pattern.starts_with('/')) path(starting_folder(), '/');
  expand_path(pattern, identity(), path);
}

}  // namespace hf::process
