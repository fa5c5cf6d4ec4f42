// An intercepted CUDA call, as the device and pinned hooks find it at the end of the chain.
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
  std::size_t size = 0;                             // As the program asked. Only basic calls follow a hook's change.
  unsigned int flags = 0;                           // Of cuMemHostAlloc.
  void* host_address = nullptr;                     // Of cuMemHostRegister.
  const CUmemAllocationProp* properties = nullptr;  // Of cuMemCreate.
  Forward<void*&> forward{};                        // The call as the program made it, unless it is a basic one.
};

inline const AllocationCall& allocation_call() noexcept { return *this_thread.dispatch->allocation; }
inline const ReleaseCall& release_call() noexcept { return *this_thread.dispatch->release; }

}  // namespace hf
