// This host, and whether a process is still on it.
#pragma once

#include <sys/utsname.h>

#include <string>

#include "os/machine.hpp"

namespace hf::cli {

inline std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

inline bool is_running(std::string_view hostname, std::uint64_t pid, std::uint64_t start_ticks) {
  return hostname == host_name() && pid != 0 && start_ticks != 0 && machine::start_ticks(pid) == start_ticks;
}

}  // namespace hf::cli
