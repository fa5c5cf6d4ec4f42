// See x86_64.hpp for what these are.
#pragma once

#include <elf.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <array>
#include <bit>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace hf::arch {

inline constexpr const char* name = "aarch64";
inline constexpr int elf_machine = EM_AARCH64;
inline constexpr unsigned copy_relocation = R_AARCH64_COPY;
inline constexpr unsigned address_bits = 48;
inline constexpr const char* first_libc_version = "GLIBC_2.17";

inline long system_call(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0, long f = 0) noexcept {
  register long x8 asm("x8") = number;
  register long x0 asm("x0") = a;
  register long x1 asm("x1") = b;
  register long x2 asm("x2") = c;
  register long x3 asm("x3") = d;
  register long x4 asm("x4") = e;
  register long x5 asm("x5") = f;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}

// `yield` takes no time on server cores.
inline void pause() noexcept { asm volatile("isb" ::: "memory"); }

// The counter runs at anything from 25 MHz to 1 GHz.
inline std::uint64_t cycles() noexcept {
  std::uint64_t count = 0, frequency = 0;
  asm volatile("mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(count), "=r"(frequency));
  return count << std::countl_zero(static_cast<std::uint32_t>(frequency));
}

// Static thread-local variables lie above this address, and libc's record of the thread below.
inline char* thread_pointer() noexcept { return static_cast<char*>(__builtin_thread_pointer()); }

inline void set_up_thread_pointer(char* /*pointer*/) noexcept {}

inline bool has_multiple_threads() noexcept { return *reinterpret_cast<const volatile int*>(pthread_self()) != 0; }

inline bool is_plain_wrapper(const void* function, std::uint8_t number) noexcept {
  constexpr std::uint32_t hint = 0xd503201f, hint_number = 0xfe0, move_to_x8 = 0xd2800008;
  const auto* code = static_cast<const std::uint32_t*>(function);
  if ((*code & ~hint_number) == hint) ++code;
  return *code == (move_to_x8 | std::uint32_t{number} << 5U);
}

inline constexpr std::uint64_t fp_number = 29, sp_number = 31, return_number = 30;
inline constexpr bool has_link_register = true;

// The instruction does nothing on a core that signs no pointers.
inline std::uintptr_t without_signature(std::uintptr_t return_address) noexcept {
  register std::uintptr_t x30 asm("x30") = return_address;
  asm("hint 7" : "+r"(x30));
  return x30;
}

// The kernel's code to which a signal's handler returns has no unwind data. It leaves these from the stack pointer on.
struct SignalFrame {
  siginfo_t information;
  ucontext_t context;
};
inline constexpr std::int16_t signal_fp_offset = offsetof(SignalFrame, context.uc_mcontext.regs[29]);

inline bool returns_from_signal(const void* code) noexcept {
  constexpr std::array<std::uint32_t, 2> call = {0xd2800008 | SYS_rt_sigreturn << 5U, 0xd4000001};
  return std::memcmp(code, call.data(), sizeof call) == 0;
}

}  // namespace hf::arch
