// Helpers for scenarios that use the driver API. The same program runs on the test driver and on a real GPU.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <cstddef>

#include "os/arch/instructions.hpp"
#include "test/fake_cuda/controls.h"
#include "test/harness/api.hpp"

// CUDA 13 declares only the newest version, which older drivers lack.
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned int flags, CUdevice device);

#define CU(...) CHECK_EQ((__VA_ARGS__), CUDA_SUCCESS)

namespace test {

inline bool is_test_driver() { return fake_cuda_calls != nullptr; }

inline void need_test_driver() {
  if (!is_test_driver()) skip("it needs the test driver's controls");
}

// For when a call says that the machine lacks something. It may have gone through the library, so the driver is asked
// again without it. driver_answers.cpp has the questions.
[[noreturn]] inline void skip_if_the_driver_lacks(const std::string& what) {
  const Outcome answer = run_helper("asks_the_driver", "bare", {what});
  CHECK_EQ(answer.out + answer.err, "no");
  skip("it needs " + what);
}

// Makes a device's primary context current.
inline CUcontext use_device(int ordinal = 0) {
  if (cuInit(0) == CUDA_ERROR_NO_DEVICE) skip_if_the_driver_lacks("a GPU");
  int count = 0;
  CU(cuDeviceGetCount(&count));
  if (ordinal >= count) skip_if_the_driver_lacks("two GPUs");
  CUcontext context = nullptr;
  CU(cuDevicePrimaryCtxRetain(&context, ordinal));
  CU(cuCtxSetCurrent(context));
  return context;
}

inline bool has_peers() {
  int forth = 0, back = 0, count = 0;
  CU(cuDeviceGetCount(&count));
  if (count < 2) return false;
  CU(cuDeviceCanAccessPeer(&forth, 0, 1));
  CU(cuDeviceCanAccessPeer(&back, 1, 0));
  return forth != 0 && back != 0;
}

inline void need_peers() {
  if (!has_peers()) skip_if_the_driver_lacks("two GPUs that reach each other");
}

inline void* as_pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
inline CUdeviceptr as_address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline CUdeviceptr device_block(std::size_t size) {
  CUdeviceptr address = 0;
  CU(cuMemAlloc(&address, size));
  return address;
}

inline void* pinned_block(std::size_t size, unsigned int flags = 0) {
  void* address = nullptr;
  CU(cuMemHostAlloc(&address, size, flags));
  return address;
}

template <class Value>
Value attribute(CUpointer_attribute which, CUdeviceptr address) {
  Value value{};
  CU(cuPointerGetAttribute(&value, which, address));
  return value;
}

inline std::size_t size_of(CUdeviceptr address) {
  std::size_t size = 0;
  CU(cuMemGetAddressRange(nullptr, &size, address));
  return size;
}

inline std::size_t free_bytes() {
  std::size_t free = 0, total = 0;
  CU(cuMemGetInfo(&free, &total));
  return free;
}

// A call in which the driver waits for the whole device, and so may we.
inline void make_a_call_that_waits() { CU(cuMemFree(device_block(256))); }

inline int device_attribute(CUdevice_attribute which) {
  int value = 0;
  CU(cuDeviceGetAttribute(&value, which, 0));
  return value;
}

inline unsigned char first_byte(CUdeviceptr address) {
  unsigned char value = 0;
  CU(cuMemcpyDtoH(&value, address, 1));
  return value;
}

inline CUstream new_stream(unsigned int flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  CU(cuStreamCreate(&stream, flags));
  return stream;
}

// Stands in for a slow kernel.
class Delay {
 public:
  explicit Delay(CUstream stream) {
    const auto pause = [](void* flag) {
      usleep(150'000);
      *static_cast<std::atomic<bool>*>(flag) = true;
    };
    CU(cuLaunchHostFunc(stream, pause, is_over_));
  }

  bool is_over() const { return *is_over_; }

 private:
  std::atomic<bool>* is_over_ = new std::atomic<bool>(false);  // The stream may outlive this object.
};

inline CUmemAllocationProp on_device(int ordinal = 0) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  return properties;
}

struct Mapped {
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
};

inline Mapped map_virtual(std::size_t size, const CUmemAllocationProp& properties = on_device()) {
  Mapped mapped;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CU(cuMemCreate(&mapped.handle, size, &properties, 0));
  CU(cuMemAddressReserve(&mapped.address, size, 0, 0, 0));
  CU(cuMemMap(mapped.address, size, 0, mapped.handle, 0));
  CU(cuMemSetAccess(mapped.address, size, &access, 1));
  return mapped;
}

// The driver's own function, which the preload does not see.
template <class Function>
Function* behind_the_preload(const char* symbol) {
  const auto real_dlsym =
      reinterpret_cast<decltype(&dlsym)>(dlvsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym", hf::arch::first_libc_version));
  return reinterpret_cast<Function*>(real_dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol));
}

// What the driver itself has free.
inline std::size_t really_free_bytes() {
  std::size_t free = 0, total = 0;
  CU(behind_the_preload<decltype(cuMemGetInfo)>("cuMemGetInfo_v2")(&free, &total));
  return free;
}

// By the driver's own word.
inline bool is_page_locked(const void* address) {
  unsigned int flags = 0;
  return behind_the_preload<decltype(cuMemHostGetFlags)>("cuMemHostGetFlags")(&flags, const_cast<void*>(address)) ==
         CUDA_SUCCESS;
}

inline CUcontext create_context(int ordinal) {
  CUcontext context = nullptr;
  CU(cuCtxCreate_v2(&context, 0, ordinal));
  return context;
}

}  // namespace test
