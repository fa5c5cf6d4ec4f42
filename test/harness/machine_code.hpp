// What tests have to write differently for each architecture.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>

namespace test {

using Allocator = void* (*)(std::size_t);
using Trampoline = void* (*)(std::size_t, Allocator);

// Writes a function without unwind data, which calls its second argument with its first.
inline Trampoline write_trampoline(void* place) {
#ifdef __aarch64__
  // str x30, [sp, -16]!; blr x1; ldr x30, [sp], 16; ret
  constexpr std::array<std::uint32_t, 4> code = {0xf81f0ffe, 0xd63f0020, 0xf84107fe, 0xd65f03c0};
#else
  // push %rax; call *%rsi; pop %rcx; ret
  constexpr std::array<unsigned char, 5> code = {0x50, 0xff, 0xd6, 0x59, 0xc3};
#endif
  std::memcpy(place, code.data(), sizeof code);
  __builtin___clear_cache(static_cast<char*>(place), static_cast<char*>(place) + sizeof code);
  return reinterpret_cast<Trampoline>(place);
}

// What a library that hooks functions puts at their start.
inline auto jump_to(const void* target) {
#ifdef __aarch64__
  // ldr x16, 8; br x16
  std::array<unsigned char, 16> code = {0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6};
  std::memcpy(&code[8], &target, 8);
#else
  // mov rax, target; jmp rax
  std::array<unsigned char, 12> code = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};
  std::memcpy(&code[2], &target, 8);
#endif
  return code;
}

// No handler runs for it.
inline pid_t raw_fork() { return static_cast<pid_t>(syscall(SYS_clone, long{SIGCHLD}, 0L, 0L, 0L, 0L)); }

}  // namespace test
