// The numbers are part of the driver's ABI, so that this needs no cuda.h. No trial holds more than 128 MiB.
#include "cli/doctor/gpu_trials.hpp"

#include <hugefirst/hugefirst.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"

namespace hf::cli {

// The first GPU, with its primary context current.
class TrialGpu {
 public:
  using Address = unsigned long long;

  TrialGpu() {
    if (driver_ == nullptr) throw Failure(1, "libcuda.so.1 cannot be loaded");
    need("cuInit", 0U);
    begin_context();
  }

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return call_in(driver_, name, arguments...);
  }

  template <class... Arguments>
  void need(const char* name, Arguments... arguments) const {
    if (const int error = call(name, arguments...)) throw Failure(1, "{} gave error {}", name, error);
  }

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(driver_, name));
  }

  void begin_context() const {
    void* context = nullptr;
    need("cuDevicePrimaryCtxRetain", &context, 0);
    need("cuCtxSetCurrent", context);
  }

  // Under a tenth free, the library keeps no cache, and a trial of it would prove nothing.
  void need_room_for_cache() const {
    std::size_t free = 0, total = 0;
    need("cuMemGetInfo_v2", &free, &total);
    if (free < total / 10 + 32 * MiB) throw Failure(1, "the GPU is too full for a cache");
  }

  Address allocate(std::size_t size) const {
    Address block = 0;
    need("cuMemAlloc_v2", &block, size);
    return block;
  }

  void release(Address block) const { need("cuMemFree_v2", block); }

  char* pin(std::size_t size) const {
    char* block = nullptr;
    need("cuMemHostAlloc", &block, size, 0U);
    return static_cast<char*>(std::memset(block, 7, size));
  }

  void* new_stream() const {
    constexpr unsigned int non_blocking = 1;
    void* stream = nullptr;
    need("cuStreamCreate", &stream, non_blocking);
    return stream;
  }

 private:
  void* driver_ = dlopen("libcuda.so.1", RTLD_NOW);
};

namespace {

constexpr std::size_t tried_bytes = 8 * MiB;

void see(const char* what, long value) { fmt::print("{} {}; ", what, value); }

// Keeps a stream busy for a third of a second, and then sets the flag.
const std::atomic<bool>& keep_busy(const TrialGpu& gpu) {
  static std::atomic<bool> is_over = false;
  void (*const work)(void*) = [](void*) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    is_over = true;
  };
  gpu.need("cuLaunchHostFunc", gpu.new_stream(), work, nullptr);
  return is_over;
}

void try_interception(const TrialGpu& gpu) {
  for (int i = 0; i < 10; ++i) gpu.release(gpu.allocate(MiB));
  hugefirst_statistics device{};
  call_in(RTLD_DEFAULT, "hugefirst_read_statistics", std::uint32_t{HUGEFIRST_DEVICE}, &device, sizeof device);
  see("calls", static_cast<long>(device.allocations));
}

void try_contents(const TrialGpu& gpu) {
  for (unsigned char round = 1; round <= 3; ++round) {
    for (const std::size_t size : {std::size_t{1000}, MiB + 1, tried_bytes}) {
      const auto block = gpu.allocate(size);
      std::vector<unsigned char> back(size);
      gpu.need("cuMemsetD8_v2", block, round, size);
      gpu.need("cuMemcpyDtoH_v2", back.data(), block, size);
      see("bytes", std::ranges::count(back, round));
      gpu.release(block);
    }
  }
}

void try_errors(const TrialGpu& gpu) {
  constexpr int memory_type = 2;
  const auto block = gpu.allocate(tried_bytes);
  unsigned int type = 0;
  see("interior free", gpu.call("cuMemFree_v2", block + 512));
  gpu.release(block);
  see("query of a freed block", gpu.call("cuPointerGetAttribute", &type, memory_type, block));
  see("second free", gpu.call("cuMemFree_v2", block));
}

void try_waits(const TrialGpu& gpu) {
  gpu.release(gpu.allocate(MiB));
  const std::atomic<bool>& is_over = keep_busy(gpu);
  const auto block = gpu.allocate(MiB);
  std::size_t free = 0, total = 0;
  gpu.allocate(tried_bytes);
  gpu.need("cuMemGetInfo_v2", &free, &total);
  see("allocation waited", is_over ? 1 : 0);
  gpu.release(block);
  see("free waited", is_over ? 1 : 0);
}

void try_capture(const TrialGpu& gpu) {
  constexpr int relaxed = 2;
  void *const stream = gpu.new_stream(), *graph = nullptr;
  gpu.release(gpu.allocate(MiB));
  gpu.need("cuStreamBeginCapture_v2", stream, relaxed);
  gpu.release(gpu.allocate(MiB));
  see("end of capture", gpu.call("cuStreamEndCapture", stream, &graph));
}

void try_reset(const TrialGpu& gpu) {
  gpu.release(gpu.allocate(tried_bytes));
  gpu.need("cuMemFreeHost", gpu.pin(tried_bytes));
  gpu.need("cuDevicePrimaryCtxReset_v2", 0);
  gpu.begin_context();
  see("copy", gpu.call("cuMemcpyHtoD_v2", gpu.allocate(tried_bytes), gpu.pin(tried_bytes), tried_bytes));
}

void try_ipc(const TrialGpu& gpu) {
  std::array<std::array<char, 64>, 2> handles{};
  for (auto& handle : handles) {
    const auto block = gpu.allocate(tried_bytes);
    see("export", gpu.call("cuIpcGetMemHandle", handle.data(), block));
    gpu.release(block);
  }
  see("same handle", handles[0] == handles[1] ? 1 : 0);
}

void try_p2p(const TrialGpu& gpu) {
  constexpr int sync_memops = 6;
  const auto block = gpu.allocate(1000);
  unsigned int is_set = 0;
  gpu.need("cuPointerGetAttribute", &is_set, sync_memops, block);
  see("offset", static_cast<long>(block % (64 * KiB)));
  see("SYNC_MEMOPS", is_set);
}

void try_limit(const TrialGpu& gpu) {
  std::size_t free = 0, total = 0;
  TrialGpu::Address block = 0;
  gpu.allocate(48 * MiB);
  gpu.need("cuMemGetInfo_v2", &free, &total);
  see("MiB in all", static_cast<long>(total / MiB));
  see("error beyond them", gpu.call("cuMemAlloc_v2", &block, 32 * MiB));
}

void try_pinned(const TrialGpu& gpu) {
  char *const from = gpu.pin(tried_bytes), *const to = gpu.pin(tried_bytes);
  const auto block = gpu.allocate(tried_bytes);
  TrialGpu::Address on_device = 0;
  unsigned int flags = 0;
  std::memset(from, 9, tried_bytes);
  gpu.need("cuMemcpyHtoD_v2", block, from, tried_bytes);
  gpu.need("cuMemcpyDtoH_v2", to, block, tried_bytes);
  gpu.need("cuMemHostGetDevicePointer_v2", &on_device, to, 0U);
  gpu.need("cuMemHostGetFlags", &flags, to);
  see("bytes", std::count(to, to + tried_bytes, 9));
  see("same device pointer", on_device == to_number(to) ? 1 : 0);
  see("flags", flags);
}

void try_pinned_dmabuf(const TrialGpu& gpu) {
  constexpr int dmabuf = 1;
  int descriptor = -1;
  gpu.need("cuMemGetHandleForAddressRange", &descriptor, gpu.pin(tried_bytes), tried_bytes, dmabuf, 0ULL);
  see("exported", descriptor >= 0 ? 1 : 0);
}

int status_of_child(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child < 0) throw Failure(1, "cannot fork: {}", std::strerror(errno));
  if (child == 0) work();
  if (child == 0) _exit(0);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

void try_pinned_fork(const TrialGpu& gpu) {
  volatile char* const block = gpu.pin(tried_bytes);
  see("child's status", status_of_child([&] { block[0] = static_cast<char>(block[1] + 1); }));
  see("its write", block[0]);
}

void time_each(const TrialGpu& gpu) {
  const auto time = [](const char* name, std::size_t rounds, const std::function<void()>& work) {
    std::vector<double> times(rounds);
    for (double& each : times) {
      const auto start = std::chrono::steady_clock::now();
      work();
      each = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(times);
    fmt::print("{} {}\n", name, times[rounds / 2]);
  };
  auto* const allocate = gpu.function<int(TrialGpu::Address*, std::size_t)>("cuMemAlloc_v2");
  auto* const release = gpu.function<int(TrialGpu::Address)>("cuMemFree_v2");
  for (const auto& [name, size] : {std::pair("allocate_and_free_1_MiB", MiB), {"allocate_and_free_32_MiB", 32 * MiB}}) {
    time(name, 101, [&, size = size] {
      TrialGpu::Address block = 0;
      if (allocate(&block, size) != 0 || release(block) != 0) throw Failure(1, "the GPU is out of memory");
    });
  }
  char* pinned = nullptr;
  time("pin_and_fill_32_MiB", 3, [&] { pinned = gpu.pin(32 * MiB); });
  const auto block = gpu.allocate(32 * MiB);
  time("copy_32_MiB_to_the_GPU", 9, [&] { gpu.need("cuMemcpyHtoD_v2", block, pinned, 32 * MiB); });
  time("fork_beside_96_MiB_pinned", 9, [] { status_of_child([] {}); });
}

constexpr std::string_view no_cache = "DEVICE_CACHE=0";

constexpr std::array trials = {
    GpuTrial{"interception", "the library sees calls that are looked up by name", "", try_interception, "calls 10; "},
    GpuTrial{"contents", "reused blocks keep what is written", no_cache, try_contents},
    GpuTrial{"errors", "bad frees and queries get the driver's errors", no_cache, try_errors},
    GpuTrial{"waits", "calls wait for a busy stream as the driver's do", no_cache, try_waits},
    GpuTrial{"capture", "a capture survives an allocation and a free", no_cache, try_capture},
    GpuTrial{"reset", "a reset takes cached blocks along", "POLICY=off", try_reset},
    GpuTrial{"IPC", "an exported block is not reused", no_cache, try_ipc},
    GpuTrial{"P2P", "blocks are aligned for GPUDirect, and have SYNC_MEMOPS", "DEVICE_POLICY=huge_first", try_p2p,
             "offset 0; SYNC_MEMOPS 1; ", "DEVICE_POLICY=huge_first_p2p"},
    GpuTrial{"limit", "a limit shows as the total, and holds", "DEVICE_LIMIT=none", try_limit,
             "MiB in all 64; error beyond them 2; ", "DEVICE_LIMIT=64M"},
    GpuTrial{"pinned", "our blocks copy, and have the driver's flags and device pointer", "PINNED_POLICY=off",
             try_pinned},
    GpuTrial{"pinned dma-buf", "they export as the driver's do", "PINNED_POLICY=off", try_pinned_dmabuf},
    GpuTrial{"pinned fork", "a child shares them as it does the driver's", "PINNED_POLICY=off", try_pinned_fork},
};

}  // namespace

std::span<const GpuTrial> gpu_trials() { return trials; }

int make_gpu_trial(std::string_view name) {
  const auto* const trial = std::ranges::find(trials, name, &GpuTrial::name);
  if (trial == trials.end() && name != timing_trial)
    throw Failure(usage_status, "no trial is named {}", printable(name));
  const TrialGpu gpu;
  if (trial != trials.end() && trial->avoided_by == no_cache) gpu.need_room_for_cache();
  (trial != trials.end() ? trial->run : time_each)(gpu);
  return 0;
}

}  // namespace hf::cli
