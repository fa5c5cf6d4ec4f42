// What each policy gives on a device, by the driver's word.

#include <array>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

bool is_reachable(CUdeviceptr address) {
  CUdeviceptr as_seen_here = 0;
  return cuPointerGetAttribute(&as_seen_here, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address) == CUDA_SUCCESS;
}

}  // namespace

SCENARIO(page_rules_decide_size_and_alignment,
         each_policy() + "POLICY=huge_first & THRESHOLD=4K" + "POLICY=huge_first & THRESHOLD=8M") {
  use_device();
  const std::string policy = option("POLICY");
  const std::size_t threshold = option("THRESHOLD") == "4K" ? 4 * KiB : option("THRESHOLD") == "8M" ? 8 * MiB : MiB;
  const auto check = [&](CUdeviceptr block, std::size_t size) {
    const bool is_huge =
        policy.starts_with("huge_only") || ((policy.starts_with("huge_first") || policy == "auto") && size > threshold);
    const std::size_t unit = is_huge ? 2 * MiB : policy.ends_with("p2p") ? 64 * KiB : 1;
    CHECK_EQ(size_of(block), round_up(size, unit));
    CHECK_EQ(block % unit, 0);
    CHECK_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block), policy.ends_with("p2p"));
    CHECK_EQ(describe(HUGEFIRST_DEVICE, as_pointer(block)).flags,
             (is_huge ? HUGEFIRST_BLOCK_HUGE : 0) | (policy.ends_with("p2p") ? HUGEFIRST_BLOCK_P2P : 0));
  };
  for (const std::size_t size : {1UL, 1000UL, 70'000UL, MiB, MiB + 1, 3 * MiB, 33 * MiB + 5})
    check(device_block(size), size);
  for (const std::size_t rows : {10UL, 3000UL}) {
    CUdeviceptr block = 0;
    std::size_t pitch = 0;
    CU(cuMemAllocPitch(&block, &pitch, 1000, rows, 4));
    check(block, pitch * rows);
  }
}

SCENARIO(a_p2p_block_is_aligned_among_packed_ones, {"RULES=space=device size=5000 policy=normal_only_p2p"}) {
  use_device();
  for (int i = 0; i < 8; ++i) {
    device_block(700);
    const CUdeviceptr block = device_block(5000);
    CHECK(block % (64 * KiB) == 0 && size_of(block) % (64 * KiB) == 0);
    CHECK_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, block), block);
  }
}

SCENARIO(huge_first_falls_back_to_the_exact_size_and_huge_only_fails,
         {"POLICY=huge_first & THRESHOLD=1K", "POLICY=huge_only"}) {
  need_test_driver();
  use_device();
  fake_cuda_fail("cuMemAlloc_v2", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr block = 0;
  const bool falls_back = option("POLICY") == "huge_first";
  CHECK_EQ(cuMemAlloc(&block, 3 * MiB), falls_back ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
  if (falls_back) CHECK_EQ(size_of(block), 3 * MiB);
  const hugefirst_statistics counts = statistics(HUGEFIRST_DEVICE);
  CHECK(counts.fallbacks == (falls_back ? 1 : 0) && counts.failures == (falls_back ? 0 : 1) &&
        counts.huge_allocations == 0);

  fake_cuda_fail("cuMemAlloc_v2", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_EQ(cuMemAlloc(&block, 3 * MiB), CUDA_ERROR_ILLEGAL_ADDRESS);
}

HELPER(one_of_each_kind) {
  use_device();
  CUdeviceptr managed = 0, async = 0, pooled = 0;
  CUmemoryPool pool = nullptr;
  CUarray array = nullptr;
  const CUDA_ARRAY_DESCRIPTOR shape{100, 10, CU_AD_FORMAT_FLOAT, 1};
  static std::array<char, 8192> own;
  CU(cuDeviceGetDefaultMemPool(&pool, 0));
  CU(cuMemAllocManaged(&managed, 1000, CU_MEM_ATTACH_GLOBAL));
  CU(cuMemAllocAsync(&async, 2000, nullptr));
  CU(cuMemAllocFromPoolAsync(&pooled, 3000, pool, nullptr));
  CU(cuArrayCreate(&array, &shape));
  CU(cuMemHostRegister(own.data(), own.size(), 0));
  map_virtual(2 * MiB);
  pinned_block(4096);
  CHECK(size_of(managed) == 1000 && size_of(async) == 2000 && size_of(pooled) == 3000);
}

SCENARIO(other_kinds_of_call_are_counted_and_left_as_they_are, {"bare"}) {
  const Outcome outcome = run_helper("one_of_each_kind", "DEVICE_POLICY=huge_only & STATS=/dev/stdout");
  CHECK_EQ(outcome.err, "");
  for (const char* const line : {"\"allocations\": 5,", "\"peak_bytes\": 2107152,", "\"managed_allocations\": 1,",
                                 "\"async_allocations\": 1,", "\"pool_allocations\": 1,", "\"virtual_allocations\": 1,",
                                 "\"array_allocations\": 1,", "\"peak_bytes\": 12288,", "\"registrations\": 1"}) {
    CHECK_HAS(outcome.out, line);
  }
}

SCENARIO(p2p_blocks_are_reachable_from_the_programs_other_contexts,
         {"POLICY=huge_first_p2p", "POLICY=huge_first", "bare"}) {
  const bool is_p2p = option("POLICY").ends_with("p2p");
  CUcontext owner = use_device(0);
  need_peers();
  const CUdeviceptr block = device_block(4 * MiB);
  unsigned int flags = 0;
  int is_active = 1;
  CU(cuDevicePrimaryCtxGetState(1, &flags, &is_active));
  CHECK_EQ(is_active, 0);

  for (int life = 0; life < 2; ++life) {
    use_device(1);
    CHECK_EQ(is_reachable(block), is_p2p);
    CHECK_EQ(cuCtxDisablePeerAccess(owner), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    CU(cuCtxEnablePeerAccess(owner, 0));
    CHECK_EQ(cuCtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    CU(cuCtxDisablePeerAccess(owner));
    CHECK_EQ(is_reachable(block), is_p2p);
    CU(cuCtxEnablePeerAccess(owner, 0));
    CU(cuDevicePrimaryCtxReset(1));
  }
  create_context(1);
  const CUdeviceptr second = device_block(100);
  CU(cuCtxSetCurrent(owner));
  CHECK_EQ(is_reachable(second), is_p2p);
}

SCENARIO(virtual_memory_gains_the_rdma_flag_under_p2p, {"POLICY=normal_only_p2p", "POLICY=normal_only"}) {
  use_device();
  if (device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) == 0)
    skip_if_the_driver_lacks("RDMA");
  CHECK_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, map_virtual(4 * MiB).address),
           option("POLICY").ends_with("p2p"));
}

HELPER(p2p_twice) {
  use_device(1);
  use_device(0);
  for (int i = 0; i < 2; ++i) {
    CU(cuMemsetD8(device_block(100), 1, 100));
    CU(cuMemsetD8(map_virtual(2 * MiB).address, 1, 100));
  }
}

SCENARIO(what_a_device_cannot_do_is_said_once_and_counted, {"bare"}) {
  need_test_driver();
  struct Lack {
    const char *feature, *message, *count;
  };
  for (const Lack& lack : {Lack{"peer", "GPU 1 cannot reach P2P blocks on GPU 0", "1"},
                           {"sync_memops", "refuses SYNC_MEMOPS", "2"},
                           {"rdma", "RDMA-capable", "2"},
                           {"rdma_granted", "RDMA-capable", "2"}}) {
    const Outcome outcome = run_helper(
        "p2p_twice", std::string("POLICY=huge_first_p2p & STATS=/dev/stdout & FAKE_CUDA_WITHOUT=") + lack.feature);
    CHECK(outcome.status == 0 && split(outcome.err, "\n").size() == 1);
    CHECK_HAS(outcome.err, lack.message);
    CHECK_HAS(outcome.out, std::string("\"p2p_fallbacks\": ") + lack.count);
  }
}

SCENARIO(any_device_range_is_exported_as_a_dmabuf,
         {"POLICY=huge_first_p2p", "POLICY=huge_first_p2p & FAKE_CUDA_WITHOUT=dmabuf"}) {
  use_device();
  const bool is_supported = device_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
  CHECK_EQ(limits(0).device_supports_dmabuf, is_supported);
  hugefirst_dmabuf dmabuf{};
  for (const CUdeviceptr base : {device_block(100'000), map_virtual(2 * MiB).address}) {
    const int status = hugefirst_export_dmabuf(as_pointer(base + 5000), 10'000, &dmabuf, sizeof dmabuf);
    CHECK_EQ(status, is_supported ? HUGEFIRST_OK : HUGEFIRST_ERROR_DMABUF_UNSUPPORTED);
    if (!is_supported) continue;
    CHECK(dmabuf.offset == 5000 - 4096 && dmabuf.length == 10'000);
    CHECK_EQ(lseek(dmabuf.descriptor, 0, SEEK_END), 3 * 4096);
    CHECK_EQ(close(dmabuf.descriptor), 0);
    CHECK_EQ(hugefirst_export_dmabuf(as_pointer(base), GiB, &dmabuf, sizeof dmabuf), HUGEFIRST_ERROR_INVALID_ARGUMENT);
  }
  const CUdeviceptr freed = device_block(MiB);
  CU(cuMemFree(freed));
  for (void* const not_on_device : {as_pointer(freed), pinned_block(4096), static_cast<void*>(&dmabuf)}) {
    CHECK_EQ(hugefirst_export_dmabuf(not_on_device, 8, &dmabuf, sizeof dmabuf), HUGEFIRST_ERROR_UNKNOWN_BLOCK);
  }
}

SCENARIO(the_packet_ring_example_runs, {"bare"}) {
  use_device();
  const Outcome outcome = run({built("test/packet_ring")}, "bare");
  CHECK(outcome.status == 0 && outcome.err.empty());
  CHECK_HAS(outcome.out, "16384 packets of 1024 bytes read back intact");
  if (!is_test_driver()) return;
  CHECK_HAS(outcome.out, "exported as a dma-buf: offset 0, length 33554432");
  CHECK_HAS(run({built("test/packet_ring")}, "bare & FAKE_CUDA_WITHOUT=dmabuf").out, "nvidia-peermem");
}
