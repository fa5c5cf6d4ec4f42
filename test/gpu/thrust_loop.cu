// An ordinary Thrust program, with the static runtime: every step allocates and frees temporaries.
// Usage: thrust_loop [STEPS]. The sums go to standard output and the times to standard error.
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

struct Hash {
  __device__ unsigned operator()(unsigned i) const { return i * 2654435761U; }
};

int main(int argc, char** argv) {
  if (const cudaError_t error = cudaFree(nullptr)) return std::printf("%s\n", cudaGetErrorName(error)), 1;
  const int steps = argc > 1 ? std::atoi(argv[1]) : 200;
  for (const std::size_t size : {10'000, 1'000'000, 16'000'000}) {
    unsigned sum = 0;
    auto start = std::chrono::steady_clock::now();
    for (int step = -3; step < steps; ++step) {
      if (step == 0) start = std::chrono::steady_clock::now();
      thrust::device_vector<unsigned> values(size);
      thrust::tabulate(values.begin(), values.end(), Hash{});
      thrust::sort(values.begin(), values.end());
      sum += thrust::reduce(values.begin(), values.end());
    }
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    std::printf("%zu items: sum %u\n", size, sum);
    std::fprintf(stderr, "%zu items: %.0f us a step\n", size, time.count() / steps);
  }
  cudaDeviceReset();
}
