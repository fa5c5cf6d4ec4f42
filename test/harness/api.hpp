// The C interface for scenarios, which are not linked against the library and may run without it.
#pragma once

#include <hugefirst/hugefirst.h>

#include "test/harness/scenario.hpp"

#pragma weak hugefirst_allocate
#pragma weak hugefirst_free
#pragma weak hugefirst_describe
#pragma weak hugefirst_error_text
#pragma weak hugefirst_set_thread_policy
#pragma weak hugefirst_read_statistics
#pragma weak hugefirst_query_limits
#pragma weak hugefirst_export_dmabuf
#pragma weak hugefirst_settle
#pragma weak hugefirst_settle_async
#pragma weak hugefirst_settle_wait
#pragma weak hugefirst_hook_register
#pragma weak hugefirst_hook_remove
#pragma weak hugefirst_next_allocate
#pragma weak hugefirst_next_release
#pragma weak hugefirst_next_has_block
#pragma weak hugefirst_caller

namespace test {

inline hugefirst_statistics statistics(std::uint32_t space) {
  hugefirst_statistics counts{};
  CHECK_EQ(hugefirst_read_statistics(space, &counts, sizeof counts), HUGEFIRST_OK);
  return counts;
}

inline hugefirst_block_info describe(std::uint32_t space, const void* address) {
  hugefirst_block_info info{};
  CHECK_EQ(hugefirst_describe(space, address, &info, sizeof info), HUGEFIRST_OK);
  return info;
}

inline hugefirst_limits limits(int device = HUGEFIRST_NO_DEVICE) {
  hugefirst_limits found{};
  CHECK_EQ(hugefirst_query_limits(device, &found, sizeof found), HUGEFIRST_OK);
  return found;
}

inline void* allocate(std::uint32_t space, std::size_t size, std::uint32_t policy = HUGEFIRST_DEFAULT_POLICY) {
  void* address = nullptr;
  CHECK_EQ(hugefirst_allocate(space, size, 0, policy, &address), HUGEFIRST_OK);
  return address;
}

inline hugefirst_hook make_hook(std::uint32_t spaces, std::size_t min_size,
                                decltype(hugefirst_hook::allocate) on_allocate,
                                decltype(hugefirst_hook::release) on_release = nullptr, void* context = nullptr) {
  return {HUGEFIRST_INTERFACE_VERSION, spaces, min_size, on_allocate, on_release, context, nullptr, 0};
}

inline hugefirst_hook add(const hugefirst_hook& hook) {
  CHECK_EQ(hugefirst_hook_register(&hook), HUGEFIRST_OK);
  return hook;
}

}  // namespace test
