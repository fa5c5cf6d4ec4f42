// Each call to the driver fails in turn: the program's own, and those that the library adds.
#include <malloc.h>

#include <cstring>

#include "test/gpu/gpu.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

// Only one call fails, so the second try has to succeed.
#define TWICE_AT_MOST(...)                                             \
  if (const CUresult result = (__VA_ARGS__); result != CUDA_SUCCESS) { \
    CHECK_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);                        \
    CU(__VA_ARGS__);                                                   \
  }

void use_every_space(char* pageable) {
  for (const std::size_t size : {1000UL, 3 * MiB, 3 * MiB}) {
    CUdeviceptr plain = 0, pooled = 0, managed = 0;
    void* pinned = nullptr;
    TWICE_AT_MOST(cuMemAlloc(&plain, size))
    TWICE_AT_MOST(cuMemAllocAsync(&pooled, size, nullptr))
    TWICE_AT_MOST(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL))
    TWICE_AT_MOST(cuMemHostAlloc(&pinned, size, 0))
    std::memset(pinned, 0, size);
    TWICE_AT_MOST(cuMemcpyHtoD(plain, pageable, size))
    TWICE_AT_MOST(cuMemcpyDtoH(pinned, plain, size))
    CHECK_EQ(std::memcmp(pinned, pageable, size), 0);
    TWICE_AT_MOST(cuMemFreeHost(pinned))
    TWICE_AT_MOST(cuMemFree(managed))
    TWICE_AT_MOST(cuMemFreeAsync(pooled, nullptr))
    TWICE_AT_MOST(cuMemFree(plain))
  }
  CUmemGenericAllocationHandle handle = 0;
  const CUmemAllocationProp properties = on_device();
  TWICE_AT_MOST(cuMemCreate(&handle, 2 * MiB, &properties, 0))
  TWICE_AT_MOST(cuMemRelease(handle))
  free(pageable);
  std::size_t free = 0, total = 0;
  TWICE_AT_MOST(cuMemGetInfo(&free, &total))
}

}  // namespace

SCENARIO(each_driver_call_may_fail,
         {"SETTLE=pin", "POLICY=huge_only_p2p & DEVICE_LIMIT=1G & DEVICE_RESERVE=1M & PIN_LIMIT=1G"}) {
  need_test_driver();
  constexpr int was_not_reached = 3;
  int turn = 0;
  for (int status = 0; status != was_not_reached; ++turn) {
    standard_error_of([&] {
      status = in_child([&] {
        use_device();
        char* const pageable = touched(3 * MiB);
        const long before = fake_cuda_calls("*");
        fake_cuda_fail("*", turn, 1, CUDA_ERROR_OUT_OF_MEMORY);
        use_every_space(pageable);
        if (fake_cuda_calls("*") - before <= turn) _exit(was_not_reached);
        CHECK_EQ(statistics(HUGEFIRST_DEVICE).live_bytes, 0);
        CHECK_EQ(limits(0).device_used_bytes, 0);
        CU(cuDevicePrimaryCtxReset(0));
        CHECK_EQ(limits(0).device_cached_bytes + limits(0).pin_used_bytes, 0);
        CHECK_EQ(statistics(HUGEFIRST_PINNED).live_bytes, 0);
      });
    });
    CHECK_EQ("turn " + show(turn) + ": " + show(status == was_not_reached ? 0 : status), "turn " + show(turn) + ": 0");
  }
  CHECK_LE(60, turn);
}
