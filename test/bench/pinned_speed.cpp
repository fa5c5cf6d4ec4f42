// Pinned memory on a real GPU: getting it, copying from it, forking beside it; and copies from a malloc'd buffer.
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "test/bench/timing.hpp"
#include "test/fake_cuda/controls.h"

using namespace bench;

int main() {
  use_first_gpu();
  require(fake_cuda_calls == nullptr, "measure speed on the test driver");
  constexpr std::size_t size = std::size_t{2} << 30U;
  CUdeviceptr device = 0;
  require(cuMemAlloc(&device, size));
  const auto gigabytes_a_second = [&](const void* source) {
    return size / nanoseconds(1, [&] {
             require(cuMemcpyHtoD(device, source, size));
             require(cuCtxSynchronize());
           });
  };

  void* block = nullptr;
  const double getting = median_of(3, [&] {
    require(cuMemFreeHost(block));
    return nanoseconds(1, [&] { require(cuMemHostAlloc(&block, size, 0)); });
  });
  std::memset(block, 1, size);
  const double forking =
      median_of(5, [] { return nanoseconds(1, [] { fork() == 0 ? _exit(0) : void(wait(nullptr)); }); });
  std::printf("  2 GiB pinned: %.0f ms to get, %.1f GB/s to the device, %.1f ms to fork\n", getting / 1e6,
              median_of(5, [&] { return gigabytes_a_second(block); }), forking / 1e6);

  for (const std::size_t small : {4096UL, 8UL << 20U}) {
    const auto pair = [&] {
      require(cuMemHostAlloc(&block, small, 0));
      require(cuMemFreeHost(block));
    };
    std::printf("  %7zu bytes pinned: %.2f us a pair\n", small,
                median_of(5, [&] { return nanoseconds(50, pair); }) / 1000);
  }

  const std::vector<char> pageable(size, 1);
  const double first = gigabytes_a_second(pageable.data());
  std::printf("  2 GiB from malloc: %.1f GB/s at the first copy, %.1f GB/s after\n", first,
              median_of(5, [&] { return gigabytes_a_second(pageable.data()); }));
}
