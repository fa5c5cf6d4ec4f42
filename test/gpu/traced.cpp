// Programs for the tests of the command to trace and watch.
#include <cstring>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace subject {

[[gnu::noipa]] CUdeviceptr load_weights(std::size_t size) { return opaque(device_block(size)); }
[[gnu::noipa]] void* stage_batches(std::size_t size) { return opaque(pinned_block(size)); }
[[gnu::noipa]] void* read_batch(std::size_t size) { return std::memset(malloc(size), 1, size); }

[[gnu::noipa]] CUresult run_step(std::size_t size) {
  CUdeviceptr activations = 0;
  const CUresult result = cuMemAlloc(&activations, size);
  return opaque(result == CUDA_SUCCESS ? cuMemFree(activations) : result);
}

}  // namespace subject

HELPER(trains) {
  use_device();
  const CUdeviceptr weights = subject::load_weights(200 * MiB);
  void* const staging = subject::stage_batches(16 * MiB);
  void* const batch = subject::read_batch(24 * MiB);
  for (int step = 0; step < 20; ++step) {
    CU(cuMemcpyHtoD(weights, batch, 24 * MiB));
    CU(cuMemcpyHtoD(weights, staging, 16 * MiB));
    CU(subject::run_step(100 * MiB));
  }
  free(batch);
  CU(cuMemFreeHost(staging));
  CHECK_EQ(subject::run_step(900 * MiB), CUDA_ERROR_OUT_OF_MEMORY);
}

HELPER(frees_in_every_way) {
  use_device();
  const Mapped mapped = map_virtual(64 * MiB);
  CU(cuMemRelease(mapped.handle));
  CUdeviceptr pooled = 0;
  CU(cuMemAllocAsync(&pooled, 4 * MiB, nullptr));
  CU(cuMemUnmap(mapped.address, 64 * MiB));
  const CUdeviceptr kept = device_block(3 * MiB);
  CHECK_EQ(cuMemFreeHost(as_pointer(kept)), CUDA_ERROR_INVALID_VALUE);
  const CUdeviceptr twice = device_block(MiB);
  CU(cuMemFree(twice));
  CHECK_EQ(cuMemFree(twice), CUDA_ERROR_INVALID_VALUE);
  CUcontext other = create_context(0);
  device_block(5 * MiB);
  pinned_block(6 * MiB);
  CU(cuCtxDestroy(other));
  fake_cuda_fail("cuMemFreeAsync", 0, 1, CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemFreeAsync(pooled, nullptr), CUDA_ERROR_INVALID_VALUE);
}

HELPER(holds_every_space) {
  use_device();
  CU(cuMemFree(device_block(8 * MiB)));
  device_block(8 * MiB);
  pinned_block(4 * MiB);
  dprintf(STDOUT_FILENO, "ready");
  pause();
}
