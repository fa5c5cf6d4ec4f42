// Which limit a failed request ran into.
#pragma once

#include <hugefirst/types.h>
#include <sys/resource.h>

#include <array>
#include <utility>

#include "core/size.hpp"
#include "core/text.hpp"
#include "core/trace_format.hpp"
#include "os/descriptors.hpp"

namespace hf::trace {

struct Refusal {
  Limit limit = Limit::none;
  std::size_t limit_bytes = 0, used_bytes = 0;  // Beside a reserve, the second is what was free.
};

namespace refusal {

// Set by whoever refuses, for the record of the thread's failure.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Refusal last;

// `field` is the count of pages in statm that the kernel compares with this limit.
inline Refusal by_kernel(Limit kind, int resource, int field, std::size_t size) noexcept {
  rlimit limit{};
  if (os::call(SYS_prlimit64, 0, resource, nullptr, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  std::array<char, 128> buffer{};
  std::string_view fields = os::read_file_aside("/proc/thread-self/statm", buffer);
  for (; field > 0; --field) take_until(fields, " ");
  const std::size_t used_bytes = parse_number(take_until(fields, " ")).value_or(0) * page_bytes;
  // An allocator asks the kernel for more than it needs.
  constexpr std::size_t slack_bytes = 8 * MiB;
  const bool is_over = size > saturating_minus(limit.rlim_cur, used_bytes + slack_bytes);
  return is_over ? Refusal{kind, limit.rlim_cur, used_bytes} : Refusal{};
}

inline Refusal take(std::uint32_t space, std::size_t size) noexcept {
  if (last.limit != Limit::none || space != HUGEFIRST_HOST || os::sandbox::is_confined())
    return std::exchange(last, {});
  const Refusal by_size = by_kernel(Limit::address_space, RLIMIT_AS, 0, size);
  return by_size.limit != Limit::none ? by_size : by_kernel(Limit::data, RLIMIT_DATA, 5, size);
}

}  // namespace refusal
}  // namespace hf::trace
