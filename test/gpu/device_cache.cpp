// The cache saves driver calls, stays within its bound, and cannot be told from the driver.
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

std::uint64_t hits() { return statistics(HUGEFIRST_DEVICE).cache_hits; }

bool driver_has(CUdeviceptr address) {
  return behind_the_preload<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange_v2")(nullptr, nullptr, address) ==
         CUDA_SUCCESS;
}

CUdeviceptr freed_block(std::size_t size) {
  const CUdeviceptr block = device_block(size);
  CU(cuMemFree(block));
  return block;
}

}  // namespace

SCENARIO(repeated_pairs_reach_the_driver_once, each_policy() + "DEVICE_CACHE=0") {
  use_device();
  const bool caches = option("POLICY") != "off" && option("DEVICE_CACHE").empty();
  for (const std::size_t size : {256UL, 3 * MiB, 32 * MiB}) {
    for (int i = 0; i < 100; ++i) CHECK_EQ(driver_has(freed_block(size)), caches);
  }
  CHECK_EQ(hits(), caches ? 297 : 0);
  if (is_test_driver())
    CHECK(fake_cuda_calls("cuMemAlloc_v2") == (caches ? 3 : 300) &&
          fake_cuda_calls("cuMemFree_v2") == (caches ? 0 : 300));
}

SCENARIO(sizes_that_take_the_same_pages_share_a_block,
         {"DEVICE_CACHE=600M", "DEVICE_CACHE=600M & POLICY=normal_only"}) {
  use_device();
  std::mt19937_64 random(5);
  const auto check = [](std::size_t size) {
    const CUdeviceptr block = device_block(size);
    const std::size_t unit = size > MiB ? 2 * MiB : 512, by_the_driver = (size + unit - 1) / unit * unit;
    CHECK(size_of(block) >= size && size_of(block) <= by_the_driver);
    CU(cuMemFree(block));
  };
  for (int i = 0; i < 1000; ++i) check(1 + random() % (std::size_t{4} << (10 + random() % 15)));
  const std::uint64_t before = hits();
  for (std::size_t size = 64 * MiB + 1; size < 80 * MiB; size += 100'000) check(size);
  CHECK_LE(before + 150, hits());
}

SCENARIO(the_cache_is_bounded_and_drops_the_least_recently_used, {"DEVICE_CACHE=20M"}) {
  use_device();
  const std::size_t before = really_free_bytes();
  const CUdeviceptr six = freed_block(6 * MiB), eight = freed_block(8 * MiB);
  CHECK_EQ(freed_block(6 * MiB), six);
  const CUdeviceptr ten = freed_block(10 * MiB);
  CHECK(driver_has(six) && !driver_has(eight) && driver_has(ten));
  CHECK(!driver_has(freed_block(22 * MiB)) && driver_has(six));
  CHECK_EQ(before - really_free_bytes(), 16 * MiB);
  CHECK_EQ(free_bytes(), before);
  CHECK(limits(0).device_cached_bytes == 16 * MiB && limits(0).device_used_bytes == 0);
}

SCENARIO(the_default_cache_is_a_fiftieth_and_only_while_a_tenth_is_free, {""}) {
  use_device();
  const std::size_t total = limits(0).device_total_bytes;
  CHECK(!driver_has(freed_block(total / 50 + 2 * MiB)));
  const CUdeviceptr kept = freed_block(total / 50 - 2 * MiB);
  CHECK(driver_has(kept));
  const CUdeviceptr ballast = device_block(really_free_bytes() - total / 20);
  CHECK(!driver_has(freed_block(4 * MiB)) && !driver_has(kept));
  CU(cuMemFree(ballast));
  CHECK(driver_has(freed_block(4 * MiB)));
}

SCENARIO(running_out_of_memory_empties_the_cache_first, {"DEVICE_CACHE=50%"}) {
  use_device();
  const std::size_t most = really_free_bytes() / 4 * 3 / (2 * MiB) * (2 * MiB);
  const CUmemAllocationProp properties = on_device();
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  CHECK(driver_has(freed_block(most / 2)));
  CU(cuMemFree(device_block(most)));
  CHECK(driver_has(freed_block(most / 2)));
  CU(cuMemCreate(&handle, most, &properties, 0));
  CU(cuMemRelease(handle));
  CHECK(driver_has(freed_block(most / 2)));
  CU(cuMemAllocAsync(&address, most, nullptr));
}

SCENARIO(slow_work_finishes_before_its_block_is_reused, {"", "bare"}) {
  CUcontext owner = use_device();
  CUstream stream = new_stream();
  auto* const result = static_cast<unsigned char*>(pinned_block(4096));
  for (const bool frees_from_another_thread : {false, true}) {
    const CUdeviceptr block = device_block(4 * MiB);
    CU(cuMemsetD8(block, 7, 4 * MiB));
    CU(cuCtxSynchronize());
    const Delay delay(stream);
    CU(cuMemcpyDtoHAsync(result, block, 4096, stream));
    frees_from_another_thread ? std::thread([&] { CU(cuMemFree(block)); }).join() : CU(cuMemFree(block));
    CU(cuMemsetD8(device_block(4 * MiB), 9, 4 * MiB));
    CU(cuCtxSynchronize());
    CHECK_EQ(std::exchange(*result, 0), 7);
  }
  if (is_preloaded()) CHECK_EQ(hits(), 2);
  CUcontext current = nullptr;
  CU(cuCtxGetCurrent(&current));
  CHECK(current == owner);
}

SCENARIO(a_cached_free_waits_for_peers, {"", "POLICY=huge_first_p2p"}) {
  CUcontext owner = use_device(0);
  need_peers();
  const CUdeviceptr block = device_block(4 * MiB);
  use_device(1);
  if (option("POLICY").empty()) CU(cuCtxEnablePeerAccess(owner, 0));
  const Delay on_peer(new_stream());
  CU(cuCtxSetCurrent(owner));
  CU(cuMemFree(block));
  CHECK(on_peer.is_over() && driver_has(block));
}

SCENARIO(each_context_has_its_own_blocks_and_takes_them_along, {""}) {
  CUcontext primary = use_device();
  const CUdeviceptr in_primary = freed_block(4 * MiB);
  for (int life = 0; life < 3; ++life) {
    CUcontext other = create_context(0);
    const CUdeviceptr block = device_block(4 * MiB);
    CHECK(block != in_primary && attribute<CUcontext>(CU_POINTER_ATTRIBUTE_CONTEXT, block) == other);
    CU(cuMemFree(block));
    CU(cuCtxDestroy(other));
  }
  CHECK_EQ(limits(0).device_cached_bytes, 4 * MiB);
  CU(cuDevicePrimaryCtxRetain(&primary, 0));
  CU(cuDevicePrimaryCtxRelease(0));
  CHECK_EQ(freed_block(4 * MiB), in_primary);
  CU(cuDevicePrimaryCtxRelease(0));
  CHECK(limits(0).device_cached_bytes == 0 && hits() == 1);
}

SCENARIO(a_reset_that_we_do_not_see_is_noticed, {""}) {
  use_device();
  freed_block(4 * MiB);
  CU(behind_the_preload<decltype(cuDevicePrimaryCtxReset)>("cuDevicePrimaryCtxReset_v2")(0));
  CUcontext context = nullptr;
  CU(behind_the_preload<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain")(&context, 0));
  CU(cuMemsetD8(device_block(4 * MiB), 1, 4 * MiB));
  CHECK(hits() == 0 && limits(0).device_cached_bytes == 0);
}

SCENARIO(a_block_that_was_shown_to_others_is_really_freed, {""}) {
  use_device();
  std::vector<std::function<void(CUdeviceptr)>> ways_to_show = {
      [](CUdeviceptr inside) { attribute<unsigned long long>(CU_POINTER_ATTRIBUTE_BUFFER_ID, inside); },
      [](CUdeviceptr inside) {
        unsigned long long id = 0;
        void* place = &id;
        CUpointer_attribute which = CU_POINTER_ATTRIBUTE_BUFFER_ID;
        CU(cuPointerGetAttributes(1, &which, &place, inside));
      },
      [](CUdeviceptr inside) {
        const unsigned int on = 1;
        CU(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, inside));
      },
      [](CUdeviceptr inside) {
        CUipcMemHandle handle{};
        CU(cuIpcGetMemHandle(&handle, inside));
      }};
  if (device_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0) {
    ways_to_show.emplace_back([](CUdeviceptr inside) {
      int descriptor = -1;
      CU(cuMemGetHandleForAddressRange(&descriptor, inside, 4096, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
      close(descriptor);
    });
  }
  for (const auto& show_to_others : ways_to_show) {
    const CUdeviceptr block = device_block(4 * MiB);
    show_to_others(block + 8192);
    CU(cuMemFree(block));
    CHECK(!driver_has(block));
  }
  const CUdeviceptr looked_at = device_block(4 * MiB);
  attribute<int>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, looked_at);
  CU(cuMemFree(looked_at));
  CHECK(driver_has(looked_at));
}

HELPER(read_by_ipc) {
  use_device();
  for (const std::string& path : arguments()) {
    CUipcMemHandle handle{};
    CUdeviceptr address = 0;
    std::memcpy(&handle, read_file(path).data(), sizeof handle);
    CU(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    std::putchar(first_byte(address));
    CU(cuIpcCloseMemHandle(address));
  }
}

SCENARIO(small_blocks_are_read_by_another_process, each_policy()) {
  use_device();
  const TemporaryFolder folder;
  const auto share = [&](char letter) {
    const CUdeviceptr block = device_block(4096);
    CUipcMemHandle handle{};
    CU(cuMemsetD8(block, static_cast<unsigned char>(letter), 4096));
    CU(cuCtxSynchronize());
    CU(cuIpcGetMemHandle(&handle, block));
    write_file(folder / std::string(1, letter), {handle.reserved, sizeof handle});
    return block;
  };
  freed_block(4096);
  const CUdeviceptr first = share('a');
  share('b');
  CHECK_EQ(run_helper("read_by_ipc", "", {folder / "a", folder / "b"}).out, "ab");
  CU(cuMemFree(first));
  share('c');
  CHECK(read_file(folder / "a") != read_file(folder / "c"));
}

SCENARIO(another_threads_capture_is_never_disturbed, {"", "bare", "POLICY=huge_first_p2p & DEVICE_CACHE=8M"}) {
  CUcontext context = use_device();
  CUstream stream = new_stream();
  for (const CUstreamCaptureMode mode :
       {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    std::atomic<int> pairs = 0;
    std::atomic<bool> is_done = false;
    std::thread allocator([&] {
      CU(cuCtxSetCurrent(context));
      // Without this, a global capture forbids allocation on every thread.
      CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
      CU(cuThreadExchangeStreamCaptureMode(&own_mode));
      for (; !is_done; ++pairs) freed_block(static_cast<std::size_t>(pairs % 5 + 1) * MiB);
    });
    for (int i = 0; i < 300 || pairs < 300; ++i) {
      CUgraph graph = nullptr;
      CU(cuStreamBeginCapture(stream, mode));
      if (i % 3 == 0) usleep(50);
      CU(cuStreamEndCapture(stream, &graph));
      CU(cuGraphDestroy(graph));
    }
    is_done = true;
    allocator.join();
  }
  if (is_preloaded()) CHECK(driver_has(freed_block(MiB)));
}

SCENARIO(a_failed_device_is_not_hidden_by_the_cache, {""}) {
  need_test_driver();
  use_device();
  const CUdeviceptr block = device_block(4 * MiB), cached = freed_block(6 * MiB);
  fake_cuda_fail("cuCtxSynchronize", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  fake_cuda_fail("cuMemFree_v2", 1, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_EQ(cuMemFree(block), CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(!driver_has(cached));
  CU(cuMemFree(block));
  CHECK_EQ(limits(0).device_used_bytes, 0);
}

SCENARIO(exit_with_a_full_cache_and_late_frees, {"", "STATS=/dev/null", "HOOKS=spill"}) {
  use_device();
  for (std::size_t size = 512; size < 20 * MiB; size *= 2) freed_block(size);
  static const CUdeviceptr late = device_block(4 * MiB);
  static void* const late_pinned = pinned_block(4 * MiB);
  std::atexit([] {
    for (const CUresult result : {cuMemFree(late), cuMemFreeHost(late_pinned)})
      CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED);
  });
}

SCENARIO(threads_never_share_a_block,
         {"DEVICE_CACHE=16M", "DEVICE_CACHE=16M & DEVICE_LIMIT=1G & POLICY=huge_first_p2p"}) {
  CUcontext context = use_device();
  std::vector<std::thread> threads;
  for (unsigned char mark = 1; mark <= 4; ++mark) {
    threads.emplace_back([=] {
      CU(cuCtxSetCurrent(context));
      std::minstd_rand random(mark);
      for (int i = 0; i < 400; ++i) {
        const CUdeviceptr block = device_block(1 + random() % (6 * MiB));
        CU(cuMemsetD8(block, mark, 1));
        CHECK_EQ(first_byte(block), mark);
        CU(cuMemFree(block));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(hits() != 0 && limits(0).device_used_bytes == 0 && limits(0).device_cached_bytes <= 16 * MiB);
}

SCENARIO(cached_blocks_give_way_even_during_a_capture, {"DEVICE_LIMIT=100M & DEVICE_CACHE=100M"}) {
  use_device();
  freed_block(64 * MiB);
  CUstream stream = new_stream();
  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  device_block(64 * MiB);
  CU(cuStreamEndCapture(stream, &graph));
}

SCENARIO(a_waiting_free_holds_up_no_other_gpu, {"", "bare"}) {
  need_test_driver();
  use_device(1);
  use_device(1);
  CUstream on_second = new_stream();
  use_device(0);
  const CUdeviceptr block = device_block(4 * MiB);
  static std::atomic<bool> may_go_on = false;
  CU(cuLaunchHostFunc(
      new_stream(), [](void*) { may_go_on.wait(false); }, nullptr));
  std::thread freeing([&] { CU(cuMemFree(block)); });
  usleep(100'000);
  CUgraph graph = nullptr;
  alarm(20);
  CU(cuDevicePrimaryCtxRelease(1));
  CU(cuStreamBeginCapture(on_second, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CU(cuStreamEndCapture(on_second, &graph));
  may_go_on = true;
  may_go_on.notify_all();
  freeing.join();
}

SCENARIO(a_capture_ends_with_its_context, {""}) {
  need_test_driver();
  use_device(1);
  CU(cuStreamBeginCapture(new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
  CU(cuDevicePrimaryCtxReset(1));
  use_device(0);
  CHECK(driver_has(freed_block(4 * MiB)));
}
