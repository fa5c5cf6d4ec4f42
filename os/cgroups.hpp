// Where a process's cgroups are mounted.
#pragma once

#include <array>

#include "core/size.hpp"
#include "os/file.hpp"

namespace hf::machine {

using CgroupPath = Text<768>;

// Gives `visit` the folder of each cgroup in `list`, which is a /proc/PID/cgroup, then those of its ancestors, and
// whether it is of version 1. A container sees its own cgroup as the root, so the walk ends there even if the path does
// not exist.
template <class Visit>
void for_each_cgroup(const char* list, std::string_view controller, Visit visit) noexcept {
  std::array<char, 2 * KiB> buffer;  // Filled by the call.
  os::for_each_line(list, buffer, [&](std::string_view group) {
    take_until(group, ":");
    const std::string_view controllers = take_until(group, ":");
    for (bool has_more = controllers.empty() || controllers == controller; has_more;
         group = first(group, group.rfind('/'))) {
      has_more = group.find('/') != std::string_view::npos;
      if (group != "/") visit(CgroupPath("/sys/fs/cgroup/", controllers, group, '/'), !controllers.empty());
    }
    return true;
  });
}

}  // namespace hf::machine
