// A call of the program's as the kernel would get it, whether it came by libc's function or by syscall().
#pragma once

#include <array>
#include <cerrno>
#include <tuple>
#include <type_traits>

#include "core/size.hpp"
#include "os/loader.hpp"
#include "os/syscall.hpp"

namespace hf {

struct SystemCall {
  template <class... Arguments>
  SystemCall(long call_number, Arguments... given) noexcept : number(call_number), arguments{os::to_word(given)...} {}

  std::uintptr_t word(std::size_t index) const noexcept { return static_cast<std::uintptr_t>(arguments[index]); }
  int integer(std::size_t index) const noexcept { return static_cast<int>(arguments[index]); }

  long number;
  std::array<long, 6> arguments;
};

// Makes one, and returns the result or minus the error. Some are cancellation points.
using Make = long (*)(const SystemCall&);

inline long by_kernel(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  return arch::system_call(call.number, a, b, c, d, e, f);
}

// By the next definition of a function whose arguments are the kernel's. On both architectures those are passed in the
// same registers whatever their types. Before start-up the loader cannot be asked, since it may allocate.
template <auto& next, class Result = int>
long by_libc(const SystemCall& call) {
  auto* const function = reinterpret_cast<void*>(next.get_if_found());
  if (function == nullptr) return by_kernel(call);
  const long result =
      std::apply(reinterpret_cast<Result (*)(long, long, long, long, long, long)>(function), call.arguments);
  return result == -1 ? -errno : result;
}

// From the kernel's way of returning an error to libc's.
template <class Result = int>
Result as_libc_result(long result) noexcept {
  const bool has_failed = result < 0 && result > -4096;
  if (has_failed) errno = static_cast<int>(-result);
  if constexpr (std::is_pointer_v<Result>) {
    return to_pointer(static_cast<std::uintptr_t>(has_failed ? -1 : result));
  } else {
    return static_cast<Result>(has_failed ? -1 : result);
  }
}

}  // namespace hf
