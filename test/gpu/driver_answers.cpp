// What a real driver was recorded to answer. Run bare, these check the test driver, or the record against a real one.
// Run under the preload, they check that a program cannot tell.
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

Settings everywhere() {
  return each_policy() + "bare" + "SETTLE=pin & PIN_LIMIT=1G" + "DEVICE_CACHE=0" +
         "DEVICE_LIMIT=90% & DEVICE_RESERVE=16M" + ("HOOKS=" + built("test/watcher.so")) +
         "HOOKS=fail space=device,pinned nth=1000000";
}

template <class Action>
bool waits(unsigned int stream_flags, Action action) {
  CUstream stream = new_stream(stream_flags);
  const Delay delay(stream);
  CU(action());
  const bool has_waited = delay.is_over();
  CU(cuStreamSynchronize(stream));
  return has_waited;
}

template <class Action>
void check_in_capture(CUstreamCaptureMode mode, bool is_allowed, Action action) {
  CUstream stream = new_stream();
  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture(stream, mode));
  CHECK_EQ(action(), is_allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK_EQ(cuStreamEndCapture(stream, &graph), is_allowed ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

// Memory that is the program's own mapping, whatever serves its malloc.
char* own_memory(std::size_t size) {
  return static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

}  // namespace

SCENARIO(calls_need_init_and_a_context, everywhere()) {
  CUdeviceptr address = 0;
  void* host = nullptr;
  CHECK_EQ(cuMemAlloc(&address, 100), CUDA_ERROR_NOT_INITIALIZED);
  use_device();
  CU(cuMemFree(device_block(100)));
  CU(cuMemFreeHost(pinned_block(100)));
  const CUdeviceptr block = device_block(4 * MiB);
  CU(cuCtxSetCurrent(nullptr));
  CHECK_EQ(cuMemAlloc(&address, 100), CUDA_ERROR_INVALID_CONTEXT);
  CHECK_EQ(cuMemHostAlloc(&host, 100, 0), CUDA_ERROR_INVALID_CONTEXT);
  CU(cuMemFree(block));
  CUcontext current = nullptr;
  CU(cuCtxGetCurrent(&current));
  CHECK(current == nullptr);
}

SCENARIO(the_driver_packs_up_to_one_mebibyte, {"bare", "POLICY=off", "POLICY=normal_only & DEVICE_CACHE=0"}) {
  use_device();
  const std::vector<std::pair<std::size_t, std::size_t>> cost_per_block = {
      {1, 32768},    {513, 32768}, {65536, 65536},     {102400, 131072},
      {716800, MiB}, {MiB, MiB},   {MiB + 1, 2 * MiB}, {3 * MiB, 4 * MiB}};
  for (const auto& [size, cost] : cost_per_block) {
    const std::size_t before = free_bytes();
    std::vector<CUdeviceptr> blocks(64);
    for (CUdeviceptr& block : blocks) {
      block = device_block(size);
      CHECK(block % (size > MiB ? 2 * MiB : 512) == 0 && size_of(block) == size);
    }
    CHECK_EQ((before - free_bytes()) / blocks.size(), cost);
    for (const CUdeviceptr block : blocks) CU(cuMemFree(block));
  }
  CHECK_EQ(cuMemsetD8(device_block(1000), 0, 1024), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(bad_requests_get_the_drivers_errors, each_policy() + "bare" + "HOOKS=fail space=device nth=1000") {
  use_device();
  CUdeviceptr address = 1;
  CHECK_EQ(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemAlloc(nullptr, 100), CUDA_ERROR_INVALID_VALUE);
  for (const std::size_t size : {1024 * GiB, SIZE_MAX - MiB, SIZE_MAX}) {
    CHECK_EQ(cuMemAlloc(&address, size), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(address, 0);
  }
  void* host = &address;
  CU(cuMemHostAlloc(&host, 0, 0));
  CHECK(host == nullptr);
  CU(cuMemFreeHost(nullptr));
  CU(cuMemFree(0));
  std::size_t pitch = 0;
  CHECK_EQ(cuMemAllocPitch(&address, &pitch, 1000, 10, 3), CUDA_ERROR_INVALID_VALUE);
  CU(cuMemAllocPitch(&address, &pitch, 1000, 10, 4));
  CHECK_EQ(pitch, 1024);
}

SCENARIO(a_block_is_freed_once_and_by_its_base, everywhere() + "HOOKS=spill") {
  use_device();
  for (const std::size_t size : {4 * KiB, 4 * MiB}) {
    const CUdeviceptr block = device_block(size);
    CHECK_EQ(cuMemFree(block + 512), CUDA_ERROR_INVALID_VALUE);
    CU(cuMemFree(block));
    CHECK_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuMemFree(block + 512), CUDA_ERROR_INVALID_VALUE);
    CUmemorytype type{};
    CHECK_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block + 512), CUDA_ERROR_INVALID_VALUE);
  }
}

SCENARIO(blocks_go_back_by_the_other_calls_that_accept_them, everywhere() + "HOOKS=spill") {
  use_device();
  CUstream stream = new_stream();
  CUdeviceptr pooled = 0, managed = 0;
  CU(cuMemFreeAsync(device_block(4 * MiB), stream));
  CU(cuMemAllocAsync(&pooled, 4 * MiB, stream));
  CU(cuStreamSynchronize(stream));
  CHECK(attribute<CUcontext>(CU_POINTER_ATTRIBUTE_CONTEXT, pooled) == nullptr);
  CHECK_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, pooled), 0);
  CU(cuMemFree(pooled));
  CU(cuMemAllocManaged(&managed, 100, CU_MEM_ATTACH_GLOBAL));
  CU(cuMemFree(managed));
  if (is_preloaded()) CHECK_EQ(statistics(HUGEFIRST_DEVICE).live_bytes, 0);
}

SCENARIO(plain_and_virtual_blocks_differ_in_what_they_allow, everywhere()) {
  use_device();
  const unsigned int on = 1;
  const CUdeviceptr plain = device_block(32 * MiB);
  CHECK_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, plain + 4096), plain);
  CU(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, plain));
  CUipcMemHandle of_base{}, of_interior{};
  CU(cuIpcGetMemHandle(&of_base, plain));
  CU(cuIpcGetMemHandle(&of_interior, plain + 4096));
  CHECK(std::memcmp(&of_base, &of_interior, sizeof of_base) == 0);

  const CUmemAllocationProp properties = on_device();
  CUmemGenericAllocationHandle handle = 0;
  CHECK_EQ(cuMemCreate(&handle, 64 * KiB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
  const Mapped mapped = map_virtual(32 * MiB);
  CHECK_EQ(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, mapped.address), CUDA_ERROR_NOT_SUPPORTED);
  CHECK_EQ(cuIpcGetMemHandle(&of_base, mapped.address), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemFree(mapped.address), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(pinned_and_registered_memory_are_not_interchangeable, everywhere()) {
  use_device();
  void* const pinned = pinned_block(4 * MiB);
  unsigned int flags = 0;
  CU(cuMemHostGetFlags(&flags, pinned));
  CHECK_EQ(flags, option("POLICY").ends_with("p2p") ? 3 : 2);
  CHECK_EQ(attribute<CUmemorytype>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, as_address(pinned)), CU_MEMORYTYPE_HOST);
  CHECK_EQ(attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, as_address(pinned)), as_address(pinned));
  CHECK_EQ(attribute<std::size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, as_address(pinned)), 4 * MiB);
  CHECK_EQ(cuMemHostRegister(pinned, 4 * MiB, 0), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemHostUnregister(pinned), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemFree(as_address(pinned)), CUDA_ERROR_INVALID_VALUE);
  CU(cuMemFreeHost(pinned));
  CHECK_EQ(cuMemFreeHost(pinned), CUDA_ERROR_INVALID_VALUE);

  char* const own = own_memory(8 * MiB);
  const CUdeviceptr target = device_block(8 * MiB);
  CU(cuMemHostRegister(own, 4 * MiB, 0));
  CHECK_EQ(cuMemHostRegister(own, 4 * MiB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK_EQ(cuMemHostRegister(own + 2 * MiB, 4 * MiB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK_EQ(cuMemFreeHost(own), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemHostUnregister(own + 4096), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemcpyHtoD(target, own, 8 * MiB), CUDA_ERROR_INVALID_VALUE);
  CU(cuMemHostRegister(own + 4 * MiB, 4 * MiB, 0));
  CHECK_EQ(cuMemcpyHtoD(target, own, 8 * MiB), CUDA_ERROR_INVALID_VALUE);
  CU(cuMemHostUnregister(own));
  CU(cuMemcpyHtoD(target, own, 8 * MiB));
  CHECK_EQ(cuMemHostUnregister(own), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  CU(cuMemHostRegister(own, 100, 0));
  CU(cuMemHostRegister(own + 200, 100, 0));
}

SCENARIO(an_async_copy_reads_pageable_memory_at_once_and_pinned_memory_later, everywhere()) {
  use_device();
  CUstream stream = new_stream();
  const CUdeviceptr target = device_block(4096);
  for (char* const source : {own_memory(4096), static_cast<char*>(pinned_block(4096))}) {
    const Delay delay(stream);
    *source = 1;
    CU(cuMemcpyHtoDAsync(target, source, 4096, stream));
    *opaque(source) = 2;
    CU(cuStreamSynchronize(stream));
    unsigned int flags = 0;
    CHECK_EQ(first_byte(target), cuMemHostGetFlags(&flags, source) == CUDA_SUCCESS ? 2 : 1);
  }
}

SCENARIO(a_forked_child_shares_pinned_memory_and_has_no_driver, everywhere()) {
  use_device();
  CU(cuMemFree(device_block(100)));
  for (const std::size_t size : {4 * KiB, 8 * MiB}) {
    char* const pinned = static_cast<char*>(pinned_block(size));
    pinned[size - 1] = 3;
    CHECK_EQ(in_child([&] {
               CUdeviceptr address = 0;
               CHECK_EQ(cuMemAlloc(&address, 100), CUDA_ERROR_NOT_INITIALIZED);
               pinned[size - 1] *= 3;
             }),
             0);
    CHECK_EQ(pinned[size - 1], 9);
  }
}

SCENARIO(freeing_waits_for_every_stream_and_allocating_for_none, {"bare", "", "POLICY=huge_only_p2p", "HOOKS=spill"}) {
  use_device();
  for (const unsigned int flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    CUdeviceptr small = device_block(4 * KiB), large = 0;
    void* const pinned = pinned_block(4 * MiB);
    char* const own = own_memory(MiB);
    CHECK(!waits(flags, [&] { return cuMemAlloc(&large, 8 * MiB); }));
    CHECK(!waits(flags, [&] { return cuMemFree(0); }));
    CHECK(!waits(flags, [&] { return cuMemHostRegister(own, MiB, 0); }));
    CHECK(waits(flags, [&] { return cuMemFree(small); }));
    CHECK(waits(flags, [&] { return cuMemFree(large); }));
    CHECK(waits(flags, [&] { return cuMemFreeHost(pinned); }));
    CHECK(waits(flags, [&] { return cuMemHostUnregister(own); }));
  }
}

SCENARIO(only_a_relaxed_capture_allows_allocation, everywhere() + "HOOKS=spill") {
  use_device();
  for (const CUstreamCaptureMode mode :
       {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    const bool is_relaxed = mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    const CUdeviceptr block = device_block(4 * MiB);
    CUdeviceptr other = 0;
    CU(cuMemFree(device_block(4 * MiB)));
    check_in_capture(mode, is_relaxed, [&] { return cuMemAlloc(&other, 4 * MiB); });
    check_in_capture(mode, is_relaxed, [&] { return cuMemFree(block); });
    check_in_capture(mode, is_relaxed, [&] { return cuMemHostRegister(own_memory(MiB), MiB, 0); });
    check_in_capture(mode, false, [&] { return cuCtxSynchronize(); });
    if (!is_relaxed) CU(cuMemFree(block));
  }
}

SCENARIO(a_reset_takes_blocks_and_registrations_and_leaves_virtual_memory, everywhere()) {
  CUcontext context = use_device();
  unsigned long long old_id = 0, new_id = 0;
  CU(cuCtxGetId(context, &old_id));
  const CUdeviceptr old_block = device_block(4 * MiB);
  const Mapped mapped = map_virtual(2 * MiB);
  char* const own = own_memory(MiB);
  CU(cuMemHostRegister(own, MiB, 0));
  CU(cuMemFree(device_block(6 * MiB)));
  CU(cuDevicePrimaryCtxReset(0));
  CUdeviceptr address = 0;
  CHECK_EQ(cuMemAlloc(&address, 6 * MiB), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  CHECK(use_device() == context);
  CU(cuCtxGetId(context, &new_id));
  CHECK(new_id != old_id);
  CHECK_EQ(cuMemsetD8(old_block, 0, 1), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemFree(old_block), CUDA_ERROR_INVALID_VALUE);
  CU(cuMemsetD8(mapped.address, 0, 1));
  CHECK_EQ(cuMemHostUnregister(own), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  if (is_preloaded())
    CHECK(statistics(HUGEFIRST_DEVICE).live_bytes == 2 * MiB && statistics(HUGEFIRST_PINNED).live_bytes == 0);
  CU(cuMemsetD8(device_block(6 * MiB), 0, 6 * MiB));
}

SCENARIO(a_device_is_not_its_own_peer, everywhere()) {
  CUcontext context = use_device();
  int can_access = 1;
  CU(cuDeviceCanAccessPeer(&can_access, 0, 0));
  CHECK_EQ(can_access, 0);
  CHECK_EQ(cuCtxEnablePeerAccess(context, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

HELPER(asks_the_driver) {
  int count = 0;
  if (cuInit(0) != CUDA_ERROR_NO_DEVICE) CU(cuDeviceGetCount(&count));
  const std::map<std::string, bool> answers = {
      {"a GPU", count >= 1},
      {"two GPUs", count >= 2},
      {"two GPUs that reach each other", count >= 2 && has_peers()},
      {"RDMA", count >= 1 && device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0}};
  std::fputs(answers.at(arguments().at(0)) ? "yes" : "no", stdout);
}
