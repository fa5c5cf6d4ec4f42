// Hooks, rules, plugins and the C interface, on a device.
#include <csignal>
#include <cstring>

#include "test/gpu/gpu.hpp"

using namespace test;

// The contract that the built-in hooks and every plugin keep.
SCENARIO(every_hook_keeps_the_device_contract, each_policy() + "HOOKS=spill" + "HOOKS=fail nth=1000000" +
                                                   "HOOKS=forbid after=1000000" + "RULES=size>1K policy=huge_only_p2p" +
                                                   ("HOOKS=" + built("test/sdk_form.so")) +
                                                   ("HOOKS=" + built("test/watcher.so") + "; spill")) {
  use_device();
  for (const std::uint32_t space : {HUGEFIRST_DEVICE, HUGEFIRST_PINNED}) {
    std::vector<std::pair<CUdeviceptr, std::size_t>> blocks;
    for (const std::size_t size : {1UL, 1000UL, MiB, MiB + 1, 5 * MiB, 1UL, 1000UL, MiB, MiB + 1, 5 * MiB}) {
      const CUdeviceptr block = space == HUGEFIRST_DEVICE ? device_block(size) : as_address(pinned_block(size));
      CHECK(block % 256 == 0 && describe(space, as_pointer(block)).size >= size);
      blocks.emplace_back(block, size);
      CU(cuMemsetD8(block, static_cast<unsigned char>(blocks.size()), size));
    }
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const auto [block, size] = blocks[i];
      CHECK(first_byte(block) == i + 1 && first_byte(block + size - 1) == i + 1);
      CU(space == HUGEFIRST_DEVICE ? cuMemFree(block) : cuMemFreeHost(as_pointer(block)));
      CHECK_EQ(hugefirst_free(space, as_pointer(block)), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
    }
    CHECK(statistics(space).allocations == blocks.size() && statistics(space).live_bytes == 0);
  }
  CUdeviceptr address = 0;
  CHECK_EQ(cuMemAlloc(&address, std::size_t{1} << 50U), CUDA_ERROR_OUT_OF_MEMORY);
  CU(cuCtxSetCurrent(nullptr));
  CHECK_EQ(cuMemAlloc(&address, 100), CUDA_ERROR_INVALID_CONTEXT);
}

SCENARIO(a_hook_may_pool_device_memory_with_cuda_calls_of_its_own, {""}) {
  use_device();
  static CUdeviceptr pool;
  static int served, returned;
  const auto serve = [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next*) -> int {
    if (pool == 0) pool = device_block(8 * MiB);
    CHECK(request->device == 0 && request->call == HUGEFIRST_CALL_PLAIN);
    block->address = as_pointer(pool + MiB * static_cast<std::size_t>(served++));
    return HUGEFIRST_OK;
  };
  const hugefirst_hook hook =
      add(make_hook(HUGEFIRST_DEVICE, 0, serve, [](void*, hugefirst_block*, const hugefirst_next*) { ++returned; }));
  const CUdeviceptr first = device_block(100), second = device_block(100), third = device_block(100);
  CUdeviceptr async = 0;
  CU(cuMemAllocAsync(&async, 100, nullptr));
  CHECK(first == pool && second == pool + MiB && served == 3);
  CHECK_EQ(hugefirst_hook_remove(&hook), HUGEFIRST_OK);

  CUstream stream = new_stream();
  const Delay before_free(stream);
  CU(cuMemFree(first));
  CHECK(before_free.is_over());
  const Delay before_async_free(stream);
  CU(cuMemFreeAsync(second, stream));
  CHECK(before_async_free.is_over() && returned == 2);
  CU(cuMemsetD8(pool, 0, 8 * MiB));

  CU(cuDevicePrimaryCtxReset(0));
  use_device();
  CHECK(cuMemFree(third) == CUDA_ERROR_INVALID_VALUE && returned == 2);
}

SCENARIO(a_host_hook_may_call_cuda, {""}) {
  use_device();
  const auto serve = [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next*) -> int {
    block->address = pinned_block(request->size);
    return HUGEFIRST_OK;
  };
  add(make_hook(HUGEFIRST_HOST, 3 * MiB, serve,
                [](void*, hugefirst_block* block, const hugefirst_next*) { CU(cuMemFreeHost(block->address)); }));
  void* const block = opaque(malloc(4 * MiB));
  CHECK_EQ(attribute<CUmemorytype>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, as_address(block)), CU_MEMORYTYPE_HOST);
  free(block);
  CHECK_EQ(statistics(HUGEFIRST_PINNED).live_bytes, 0);
}

SCENARIO(a_hook_that_refuses_late_leaks_no_device_memory, {"DEVICE_CACHE=0"}) {
  use_device();
  hugefirst_hook hook =
      make_hook(HUGEFIRST_DEVICE, 0,
                [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) -> int {
                  CHECK_EQ(hugefirst_next_allocate(next, request, block), HUGEFIRST_OK);
                  hugefirst_next_release(next, block);
                  return HUGEFIRST_ERROR_OUT_OF_MEMORY;
                });
  hook.flags = HUGEFIRST_HOOK_ALL_CALLS;
  add(hook);
  const std::size_t before = really_free_bytes();
  const CUmemAllocationProp properties = on_device();
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  CHECK_EQ(cuMemAlloc(&address, 8 * MiB), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(cuMemCreate(&handle, 8 * MiB, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(really_free_bytes() == before && limits(0).device_used_bytes == 0);
}

SCENARIO(spill_serves_from_the_host_when_the_device_is_full, {"HOOKS=spill & DEVICE_LIMIT=64M"}) {
  use_device();
  const CUdeviceptr on_gpu = device_block(48 * MiB);
  CUdeviceptr spilled = 0;
  CHECK_HAS(standard_error_of([&] { spilled = device_block(32 * MiB); }), "DEVICE_LIMIT refused");
  CHECK_EQ(attribute<CUmemorytype>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, on_gpu), CU_MEMORYTYPE_DEVICE);
  CHECK_EQ(attribute<CUmemorytype>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, spilled), CU_MEMORYTYPE_HOST);
  CU(cuMemsetD8(spilled, 5, 32 * MiB));
  CU(cuMemcpyDtoD(on_gpu, spilled, 32 * MiB));
  CHECK_EQ(first_byte(on_gpu + 32 * MiB - 1), 5);
  CU(cuMemFree(spilled));
  CU(cuMemFree(on_gpu));
  CHECK(statistics(HUGEFIRST_PINNED).live_bytes == 0 && statistics(HUGEFIRST_DEVICE).failures == 0);
}

HELPER(steady_loop) {
  use_device();
  for (int i = 0; i < 5; ++i) {
    CUdeviceptr address = 0;
    const CUresult result = i == 4 ? cuMemAllocAsync(&address, MiB, nullptr) : cuMemAlloc(&address, MiB);
    std::printf("%d", result);
    if (result == CUDA_SUCCESS) CU(cuMemFree(address));
  }
}

SCENARIO(fail_and_forbid_see_device_calls, {"bare"}) {
  use_device();
  CHECK_EQ(run_helper("steady_loop", "HOOKS=fail space=device nth=2").out, "02000");
  CHECK_EQ(run_helper("steady_loop", "HOOKS=fail space=device nth=5").out, "00002");
  CHECK_EQ(run_helper("steady_loop", "HOOKS=forbid space=device after=5 action=abort").status, 0);
  const Outcome outcome = run_helper("steady_loop", "HOOKS=forbid space=device after=3 action=abort");
  CHECK_EQ(outcome.status, -SIGABRT);
  CHECK_HAS(outcome.err, "device allocation of 1048576 bytes from " + built("test/gpu_scenarios+0x"));
}

SCENARIO(rules_choose_by_device_and_caller,
         {"RULES=device=1 policy=huge_only; space=device caller=gpu_scen* size<2K policy=normal_only_p2p"}) {
  use_device(0);
  CHECK(size_of(device_block(1000)) == 64 * KiB && size_of(device_block(3000)) == 3000);
  use_device(1);
  CHECK_EQ(size_of(device_block(1000)), 2 * MiB);
}

SCENARIO(the_c_interface_allocates_on_the_device, {""}) {
  void* address = nullptr;
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_DEVICE, 100, 0, HUGEFIRST_HUGE_FIRST, &address), HUGEFIRST_ERROR_DRIVER);
  use_device();
  address = allocate(HUGEFIRST_DEVICE, 100, HUGEFIRST_HUGE_ONLY_P2P);
  const hugefirst_block_info info = describe(HUGEFIRST_DEVICE, address);
  CHECK(info.size == size_of(as_address(address)) && info.size == 2 * MiB && info.policy == HUGEFIRST_HUGE_ONLY_P2P &&
        info.device == 0);
  CU(cuMemFree(as_address(address)));
  CHECK_EQ(hugefirst_set_thread_policy(HUGEFIRST_DEVICE, HUGEFIRST_HUGE_ONLY, nullptr), HUGEFIRST_OK);
  address = as_pointer(device_block(100));
  CHECK(size_of(as_address(address)) == 2 * MiB &&
        attribute<int>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, as_address(address)) == 0);
  CHECK_EQ(hugefirst_free(HUGEFIRST_DEVICE, address), HUGEFIRST_OK);
  allocate(HUGEFIRST_DEVICE, 700, HUGEFIRST_NORMAL_ONLY);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_DEVICE, 100, 4096, HUGEFIRST_NORMAL_ONLY, &address), HUGEFIRST_OK);
  CHECK(is_aligned(address, 4096));
}
