// We wait for a device only where the driver would, and refuse nothing that it would grant.
#include <thread>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

// A stream that waits for this thread, as a collective does for its peer.
class Blockade {
 public:
  Blockade() {
    alarm(30);
    const auto wait = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    CU(cuLaunchHostFunc(new_stream(), wait, is_lifted_));
  }

  void lift() const {
    *is_lifted_ = true;
    is_lifted_->notify_all();
  }

 private:
  std::atomic<bool>* is_lifted_ = new std::atomic<bool>(false);
};

}  // namespace

SCENARIO(nothing_but_a_free_waits_on_a_device_that_is_nearly_full, {"", "SETTLE=pin", "bare"}) {
  need_test_driver();
  use_device();
  CUstream idle = new_stream();
  const std::size_t total = really_free_bytes(), step = total / 64;
  void* const host = malloc(8 * MiB);
  CU(cuMemcpyHtoD(device_block(total / 8 * 7), host, 8 * MiB));
  CU(cuMemFree(device_block(4 * MiB)));
  const Blockade blockade;
  free(host);
  CUdeviceptr address = 0;
  const CUdeviceptr block = device_block(2 * step);
  CU(cuMemAllocAsync(&address, step, idle));
  CU(cuMemAllocManaged(&address, step, CU_MEM_ATTACH_GLOBAL));
  map_virtual(step);
  pinned_block(4 * MiB);
  CHECK_LE(free_bytes(), total / 10);
  CHECK_EQ(cuMemAlloc(&address, 2 * total), CUDA_ERROR_OUT_OF_MEMORY);
  CU(cuMemFree(0));
  blockade.lift();
  CU(cuMemFree(block));
  CHECK_EQ(really_free_bytes(), free_bytes());
}

SCENARIO(a_request_that_the_cache_cannot_help_does_not_wait, {"bare", "", "DEVICE_LIMIT=2G", "DEVICE_RESERVE=1G"}) {
  need_test_driver();
  use_device();
  device_block(GiB);
  CU(cuMemFree(device_block(MiB)));
  CUstream idle = new_stream();
  const std::size_t too_much = free_bytes() + 64 * MiB;
  const Blockade blockade;
  CUdeviceptr address = 0;
  standard_error_of([&] {
    CHECK_EQ(cuMemAlloc(&address, too_much), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(cuMemAllocAsync(&address, too_much, idle), CUDA_ERROR_OUT_OF_MEMORY);
  });
  blockade.lift();
}

SCENARIO(aligning_a_block_does_not_wait, {"RULES=space=device size>=64K policy=huge_first_p2p"}) {
  need_test_driver();
  use_device();
  device_block(1000);
  const Blockade blockade;
  CHECK_EQ(device_block(70'000) % (64 * KiB), 0);
  blockade.lift();
}

SCENARIO(memory_that_another_thread_is_evicting_is_not_refused,
         {"DEVICE_LIMIT=64M & DEVICE_CACHE=64M", "DEVICE_CACHE=64M & FAKE_CUDA_MIB=96"}) {
  need_test_driver();
  CUcontext context = use_device();
  CU(cuMemFree(device_block(64 * MiB)));
  const Delay delay(new_stream());
  const auto take = [&] {
    CU(cuCtxSetCurrent(context));
    device_block(option("DEVICE_LIMIT").empty() ? 40 * MiB : 24 * MiB);
  };
  const std::jthread first(take);
  usleep(50'000);
  take();
}

SCENARIO(a_block_that_cannot_be_evicted_stays_charged_and_is_not_reused, {"DEVICE_LIMIT=64M & DEVICE_CACHE=64M"}) {
  need_test_driver();
  use_device();
  const std::size_t before = really_free_bytes();
  const CUdeviceptr stuck = device_block(24 * MiB);
  CU(cuMemFree(stuck));
  fake_cuda_fail("cuMemFree_v2", 0, 1, CUDA_ERROR_UNKNOWN);
  CUdeviceptr address = 0;
  standard_error_of([&] { CHECK_EQ(cuMemAlloc(&address, 60 * MiB), CUDA_ERROR_OUT_OF_MEMORY); });
  CHECK((address = device_block(24 * MiB)) != stuck);
  CU(cuMemFree(address));
  device_block(60 * MiB);
  CHECK_EQ(before - really_free_bytes(), 60 * MiB);
}

SCENARIO(a_miss_does_not_ask_how_much_is_free, {""}) {
  need_test_driver();
  use_device();
  for (int i = 0; i < 200; ++i) device_block(4 * MiB);
  for (std::size_t i = 1; i < 200; ++i) CU(cuMemFree(device_block(i * 512)));
  CHECK_LE(fake_cuda_calls("cuMemGetInfo_v2"), 20);  // Of 400 misses. The cache's own thread asks every 50 ms.
}

SCENARIO(newer_kinds_of_capture_and_context_stop_our_waits, {""}) {
  need_test_driver();
  use_device();
  CUstream stream = new_stream();
  const auto call = [](const char* name, auto... arguments) {
    CU(reinterpret_cast<CUresult (*)(decltype(arguments)...)>(dlsym(RTLD_DEFAULT, name))(arguments...));
  };
  const auto frees_wait = [] {
    const long before = fake_cuda_calls("cuCtxSynchronize");
    CU(cuMemFree(device_block(MiB)));
    return fake_cuda_calls("cuCtxSynchronize") != before;
  };
  call("cuStreamBeginCaptureToCig", stream, nullptr);
  CHECK(!frees_wait());
  call("cuStreamEndCaptureToCig", stream);
  CHECK(frees_wait());
  CUgraph graph = nullptr;
  call("cuStreamBeginRecaptureToGraph", stream, CU_STREAM_CAPTURE_MODE_RELAXED, graph, nullptr, nullptr);
  CHECK(!frees_wait());
  CU(cuStreamEndCapture(stream, &graph));
  CHECK(frees_wait());
  void* green = nullptr;
  call("cuGreenCtxCreate", &green, nullptr, 0, 1U);
  CHECK(!frees_wait());
}
