// Making the kernel seem older or stricter, for the rest of the process's life.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "os/libc.hpp"
#include "test/harness/scenario.hpp"

namespace test {

struct Argument {
  std::uint32_t index;
  std::uint32_t value;
  std::uint32_t mask = UINT32_MAX;
};

// In place of an error.
constexpr std::uint32_t kills = UINT32_MAX;

// A system call does nothing and gives this error, or 0 for success, whenever its arguments have these values.
inline void fake_result(std::uint32_t call, std::uint32_t error, std::same_as<Argument> auto... arguments) {
  std::vector<sock_filter> code;
  const auto allow_unless = [&](std::uint32_t offset, std::uint32_t mask, std::uint32_t value) {
    code.insert(code.end(),
                {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
                 BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)});
  };
  allow_unless(0, UINT32_MAX, call);
  (allow_unless(16 + 8 * arguments.index, arguments.mask, arguments.value), ...);
  code.push_back(BPF_STMT(BPF_RET | BPF_K, error == kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | error));
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  // Past libc, or the library would know of the filter and take fewer chances.
  hf::arch::system_call(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);
  if (hf::arch::system_call(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, reinterpret_cast<long>(&program)) == 0)
    return;
  need("seccomp");
  fail(__FILE__, __LINE__, "the filter was refused");
}

}  // namespace test
