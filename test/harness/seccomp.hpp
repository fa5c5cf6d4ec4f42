// Making the kernel seem older or stricter, for the rest of the process's life.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "test/harness/scenario.hpp"

namespace test {

struct Argument {
  std::uint32_t index;
  std::uint32_t value;
};

// A system call does nothing and gives this error; 0 for success. Optionally only when one argument has a value.
inline void fake_result(std::uint32_t call, std::uint32_t error, std::optional<Argument> only = std::nullopt) {
  const Argument argument = only.value_or(Argument{});
  const std::uint32_t offset = only ? 16 + 8 * argument.index : 0;
  std::vector<sock_filter> code = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, only ? argument.value : call, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) skip("seccomp filters are not available");
}

}  // namespace test
