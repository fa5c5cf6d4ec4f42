// Calling the definition that one of our exports stands in front of, where that is a plain system call.
#pragma once

#include <cerrno>
#include <type_traits>

#include "os/loader.hpp"
#include "os/syscall.hpp"

namespace hf {

// From the kernel's way of returning an error to libc's.
template <class Result>
Result as_libc_result(long result) noexcept {
  if (result < 0) errno = static_cast<int>(-result);
  if constexpr (std::is_pointer_v<Result>) {
    return to_pointer(static_cast<std::uintptr_t>(result < 0 ? -1 : result));
  } else {
    return static_cast<Result>(result < 0 ? -1 : result);
  }
}

// The loader cannot be asked by a caller that runs before us, such as an allocator that is starting: it may allocate.
template <class Function, class... Arguments>
auto pass_on(loader::Next<Function>& next, long number, Arguments... arguments) noexcept {
  if (Function* const function = next.get_if_found()) return function(arguments...);
  return as_libc_result<std::invoke_result_t<Function, Arguments...>>(os::call(number, arguments...));
}

}  // namespace hf
