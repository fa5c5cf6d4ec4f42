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

// The interposer after us that this thread is in, if it is in one.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const void* current_interposer = nullptr;

template <class... Parameters>
struct DriverFunction<CUresult(Parameters...)> {
  // Null in a driver that is too old to have it. The first is that of an interposer after us, if there is one.
  CUresult (*address)(Parameters...) = nullptr;
  CUresult (*own)(Parameters...) = nullptr;

  void find(void* library, const char* name) noexcept {
    own = reinterpret_cast<decltype(own)>(loader::symbol(library, name));
    void* const next = own != nullptr ? loader::symbol(RTLD_NEXT, name) : nullptr;
    address = next != nullptr ? reinterpret_cast<decltype(own)>(next) : own;
    if (address != own) loader::keep_loaded(next);
  }

  CUresult operator()(Parameters... arguments) const noexcept {
    HF_ASSERT(locks::holds_none_from(first_inner_lock));
    if (address == own) return call_own(arguments...);
    const void* const outer = std::exchange(current_interposer, reinterpret_cast<const void*>(address));
    const CUresult result = address(arguments...);
    current_interposer = outer;
    return result;
  }

  // Whether that interposer has asked the driver's library for the function, and been given ours.
  bool is_calling_back() const noexcept {
    return address != own && current_interposer == reinterpret_cast<const void*>(address);
  }

  CUresult call_own(Parameters... arguments) const noexcept {
    return own != nullptr ? own(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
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

}  // namespace hf
