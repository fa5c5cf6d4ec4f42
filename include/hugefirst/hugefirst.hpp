// C++17 conveniences over the C interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <new>
#include <stdexcept>

#include "hugefirst.h"

namespace hugefirst {

// Memory from one space under one policy. Containers need a space that the CPU can address: host or pinned.
class MemoryResource final : public std::pmr::memory_resource {
 public:
  explicit MemoryResource(std::uint32_t policy = HUGEFIRST_DEFAULT_POLICY,
                          std::uint32_t space = HUGEFIRST_HOST) noexcept
      : policy_(policy), space_(space) {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    void* address = nullptr;
    const int error = hugefirst_allocate(space_, bytes == 0 ? 1 : bytes, alignment, policy_, &address);
    if (error == HUGEFIRST_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (error != HUGEFIRST_OK) throw std::runtime_error(hugefirst_error_text(error));
    return address;
  }

  void do_deallocate(void* address, std::size_t /*bytes*/, std::size_t /*alignment*/) override {
    hugefirst_free(space_, address);
  }

  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* const same_kind = dynamic_cast<const MemoryResource*>(&other);
    return same_kind != nullptr && same_kind->space_ == space_ && same_kind->policy_ == policy_;
  }

  std::uint32_t policy_;
  std::uint32_t space_;
};

// Sets this thread's policy for one space until the end of the scope.
class ScopedPolicy {
 public:
  explicit ScopedPolicy(std::uint32_t policy, std::uint32_t space = HUGEFIRST_HOST) : space_(space) {
    if (const int error = hugefirst_set_thread_policy(space, policy, &previous_)) {
      throw std::invalid_argument(hugefirst_error_text(error));
    }
  }
  ScopedPolicy(const ScopedPolicy&) = delete;
  ScopedPolicy& operator=(const ScopedPolicy&) = delete;
  ~ScopedPolicy() { hugefirst_set_thread_policy(space_, previous_, nullptr); }

 private:
  std::uint32_t space_;
  std::uint32_t previous_ = HUGEFIRST_DEFAULT_POLICY;
};

}  // namespace hugefirst
