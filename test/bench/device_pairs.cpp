// The time of cuMemAlloc and cuMemFree on a real GPU. On the test driver: calls saved, and the library's own share.
#include "test/bench/timing.hpp"
#include "test/fake_cuda/controls.h"

using namespace bench;

namespace {

void plain_pair(std::size_t size) {
  CUdeviceptr address = 0;
  require(cuMemAlloc(&address, size));
  require(cuMemFree(address));
}

void pooled_pair(std::size_t size) {
  CUdeviceptr address = 0;
  require(cuMemAllocAsync(&address, size, nullptr));
  require(cuMemFreeAsync(address, nullptr));
}

// The driver calls that a cached pair still makes.
void calls_of_a_hit() {
  CUcontext context = nullptr;
  unsigned long long id = 0;
  cuCtxGetCurrent(&context);
  cuCtxGetId(context, &id);
  cuCtxGetCurrent(&context);
  cuCtxSynchronize();
}

}  // namespace

int main() {
  use_first_gpu();
  for (const std::size_t size : {256UL, 1UL << 20U, 32UL << 20U}) {
    const auto pair = [=] { plain_pair(size); };
    if (fake_cuda_calls == nullptr) {
      std::printf("  %9zu bytes: %8.2f us a pair; from a warm pool %5.2f us\n", size,
                  median_of(15, [&] { return nanoseconds(300, pair); }) / 1000,
                  median_of(15, [&] { return nanoseconds(300, [=] { pooled_pair(size); }); }) / 1000);
      continue;
    }
    const auto driver_calls = [] { return fake_cuda_calls("cuMemAlloc_v2") + fake_cuda_calls("cuMemFree_v2"); };
    const long before = driver_calls();
    const double own = median_of(15, [&] { return nanoseconds(20'000, pair) - nanoseconds(20'000, calls_of_a_hit); });
    std::printf("  %9zu bytes: %ld of 600000 calls reached the test driver; %.0f ns a pair in the library\n", size,
                driver_calls() - before, own);
  }
}
