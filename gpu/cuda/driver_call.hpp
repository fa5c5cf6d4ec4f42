// An intercepted CUDA call, as the device and pinned allocators are given it, and their answer.
#pragma once

#include <cstddef>

#include "gpu/cuda/contexts.hpp"

namespace hf {

// A reference to a lambda that outlives it.
template <class... Parameters>
class Forward {
 public:
  Forward() noexcept = default;

  template <class Lambda>
  explicit Forward(const Lambda& lambda) noexcept
      : lambda_(&lambda), run_([](const void* target, Parameters... arguments) {
          return (*static_cast<const Lambda*>(target))(arguments...);
        }) {}

  CUresult operator()(Parameters... arguments) const noexcept { return run_(lambda_, arguments...); }

 private:
  const void* lambda_ = nullptr;
  CUresult (*run_)(const void*, Parameters...) = nullptr;
};

struct ReleaseCall {
  enum class Kind { basic, async, virtual_memory, array, unregister };

  Kind kind = Kind::basic;
  Forward<void*> forward;
};

struct AllocationCall {
  Context context{};
  std::size_t size = 0;                             // As the program asked. Only basic calls follow a changed request.
  unsigned int flags = 0;                           // Of cuMemHostAlloc.
  void* host_address = nullptr;                     // Of cuMemHostRegister.
  const CUmemAllocationProp* properties = nullptr;  // Of cuMemCreate.
  Forward<void*&> forward{};                        // The call as the program made it, unless it is a basic one.
};

struct DriverAllocation {
  CUresult result = CUDA_SUCCESS;
  void* address = nullptr;
  std::size_t size = 0;     // 0 where it is as asked.
  std::uint32_t flags = 0;  // HUGEFIRST_BLOCK_*
  bool was_cache_hit = false;
  std::uint64_t serial = 0;  // Of virtual memory, whose handle may be used again while it lives.
};

inline DriverAllocation forward_call(const AllocationCall& call) noexcept {
  DriverAllocation made;
  made.result = call.forward(made.address);
  return made;
}

}  // namespace hf
