#pragma once

#include <elf.h>
#include <sys/syscall.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace hf::arch {

inline constexpr const char* name = "x86-64";
inline constexpr int elf_machine = EM_X86_64;
inline constexpr unsigned copy_relocation = R_X86_64_COPY;

// Of what the kernel maps, unless it is asked for a higher address.
inline constexpr unsigned address_bits = 47;

// The version of libc's oldest symbols, which every later release still has.
inline constexpr const char* first_libc_version = "GLIBC_2.2.5";

// The result, or minus the error. The arguments are plain values, since a call to read one would overwrite registers.
inline long system_call(long number, long a = 0, long b = 0, long c = 0, long d = 0, long e = 0, long f = 0) noexcept {
  register long r10 asm("r10") = d;
  register long r8 asm("r8") = e;
  register long r9 asm("r9") = f;
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

inline void pause() noexcept { __builtin_ia32_pause(); }

// A count that rises by a few thousand million a second.
inline std::uint64_t cycles() noexcept { return __builtin_ia32_rdtsc(); }

// Static thread-local variables lie below this address, and libc's record of the thread above.
inline char* thread_pointer() noexcept {
  char* pointer = nullptr;
  asm("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

// Before glibc 2.32 this is only in libc's record of each thread.
inline bool has_multiple_threads() noexcept {
  int flag = 0;
  asm volatile("mov %%fs:0x18, %0" : "=r"(flag));
  return flag != 0;
}

// Makes zeroed memory fit to be pointed at so.
inline void set_up_thread_pointer(char* pointer) noexcept {
  auto** const words = reinterpret_cast<char**>(pointer);
  words[0] = words[2] = pointer;
}

// Whether a function begins as libc's wrappers do, by loading the number of this system call.
inline bool is_plain_wrapper(const void* function, std::uint8_t number) noexcept {
  constexpr std::array<std::uint8_t, 4> landing_pad = {0xf3, 0x0f, 0x1e, 0xfa};
  const std::array<std::uint8_t, 5> load = {0xb8, number};
  const auto* code = static_cast<const std::uint8_t*>(function);
  if (std::memcmp(code, landing_pad.data(), landing_pad.size()) == 0) code += landing_pad.size();
  return std::memcmp(code, load.data(), load.size()) == 0;
}

// DWARF's numbers for the frame pointer, the stack pointer and the return address.
inline constexpr std::uint64_t fp_number = 6, sp_number = 7, return_number = 16;

// Whether a call leaves the return address in a register, and not on the stack.
inline constexpr bool has_link_register = false;

inline std::uintptr_t without_signature(std::uintptr_t return_address) noexcept { return return_address; }

}  // namespace hf::arch
