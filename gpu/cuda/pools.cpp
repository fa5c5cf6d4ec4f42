#include "gpu/cuda/pools.hpp"

#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"

namespace hf::device::pools {
namespace {

// A destroyed pool's entry stays until its handle is given out again.
constinit AddressMap<int> devices;

void note(CUmemoryPool pool, int device) noexcept {
  const auto held = hold(Lock::cuda_tables);
  devices.put(to_number(pool), device);
}

}  // namespace

void note_created(CUmemoryPool pool, const CUmemLocation& location) noexcept {
  note(pool, location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : -1);
}

// A pool that the program has not made is a default one.
int device_of(CUmemoryPool pool) noexcept {
  {
    const auto held = hold(Lock::cuda_tables);
    if (const int* const device = devices.find(to_number(pool))) return *device;
  }
  int count = 0;
  driver.cuDeviceGetCount(&count);
  for (int device = 0; device < count; ++device) {
    CUmemoryPool usual = nullptr;
    if (driver.cuDeviceGetDefaultMemPool(&usual, device) == CUDA_SUCCESS && usual == pool)
      return note(pool, device), device;
  }
  return -1;
}

}  // namespace hf::device::pools
