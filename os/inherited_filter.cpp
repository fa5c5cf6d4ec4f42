#include "os/inherited_filter.hpp"

#include <sys/prctl.h>

#include "core/launcher.hpp"
#include "core/size.hpp"
#include "core/text.hpp"
#include "os/file.hpp"

namespace hf::os::sandbox {
namespace {

// Linux counts them since 5.9. Before that, any number shows as one.
std::optional<std::uint64_t> filters_in(const char* status_path) noexcept {
  std::optional<std::uint64_t> filters;
  std::array<char, 2 * KiB> buffer;
  for_each_line(status_path, buffer, [&](std::string_view line) {
    const std::string_view name = take_until(line, ":");
    if (name == "Seccomp") filters = trim(line) == "0" ? 0 : 1;
    if (name == "Seccomp_filters") filters = parse_number(trim(line));
    return name != "Seccomp_filters";
  });
  return filters;
}

// Docker, Podman and Kubernetes put one filter on a whole container, and it answers with errors and does not kill.
bool is_container_engines(std::uint64_t filters, char** environment) noexcept {
  struct stat status {};
  const bool is_in_container = file_status("/.dockerenv", status) == 0 ||
                               file_status("/run/.containerenv", status) == 0 ||
                               !variable_in(environment, "KUBERNETES_SERVICE_HOST").empty();
  return is_in_container && filters_in("/proc/1/status") == filters;
}

}  // namespace

// The file comes first, since the filter may forbid prctl too.
void look_for_inherited_filter(char** environment) noexcept {
  const auto filters = filters_in("/proc/self/status");
  has_inherited_filter =
      filters ? *filters != 0 && !is_container_engines(*filters, environment) : call(SYS_prctl, PR_GET_SECCOMP) > 0;
}

}  // namespace hf::os::sandbox
