// The real CUDA driver, once the program has loaded it. We never load it ourselves.
#pragma once

#include <hugefirst/types.h>

#include <atomic>
#include <type_traits>
#include <utility>

#include "gpu/cuda/cuda_functions.hpp"
#include "os/loader.hpp"
#include "runtime/locks.hpp"

namespace hf {

template <class Signature>
struct DriverFunction;

// Always the driver's own, since other interposers stand before us: see shim/cuda/bindings.hpp.
template <class... Parameters>
struct DriverFunction<CUresult(Parameters...)> {
  CUresult (*address)(Parameters...) = nullptr;  // Null in a driver that is too old to have it.

  void find(void* library, const char* name) noexcept {
    address = reinterpret_cast<decltype(address)>(loader::symbol(library, name));
  }

  CUresult operator()(Parameters... arguments) const noexcept {
    HF_ASSERT(locks::holds_none_from(first_inner_lock));
    return address != nullptr ? address(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  }
};

struct Driver {
#define HF_MEMBER(name, ...) DriverFunction<decltype(::name)> name;
  HF_INTERCEPTED_FUNCTIONS(HF_MEMBER)
  HF_CALLED_FUNCTIONS(HF_MEMBER)
#undef HF_MEMBER
};

// Valid once find_driver has returned true.
inline constinit Driver driver{};

enum class DriverState {
  absent,
  ready,
  forked,  // In the child of a process that had a context. The driver refuses every call, and we add none.
};

inline constinit std::atomic<DriverState> driver_state = DriverState::absent;

bool look_for_driver() noexcept;

inline bool find_driver() noexcept {
  return driver_state.load(std::memory_order_acquire) != DriverState::absent || look_for_driver();
}

// An address that the driver knows nothing of. Asking about it gives the driver's own answer for a freed block.
inline constexpr CUdeviceptr unknown_address = 4096;

// A driver's result as a status of the C interface.
inline int status_of(CUresult result) noexcept {
  if (result == CUDA_SUCCESS) return HUGEFIRST_OK;
  return result == CUDA_ERROR_OUT_OF_MEMORY ? HUGEFIRST_ERROR_OUT_OF_MEMORY : HUGEFIRST_ERROR_DRIVER;
}

inline int device_attribute(CUdevice_attribute attribute, CUdevice device) noexcept {
  int value = 0;
  return driver.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS ? value : 0;
}

// On a coherent system such as Grace Hopper, cuMemHostRegister only faults pages in. cuda.h says so at that function.
inline bool registering_locks_pages(CUdevice device) noexcept {
  return device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, device) == 0;
}

}  // namespace hf
