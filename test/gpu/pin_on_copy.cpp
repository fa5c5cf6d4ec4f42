// HUGEFIRST_SETTLE=pin: blocks get pinned once they are copied, and no result changes.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "test/gpu/gpu.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace {

constexpr std::size_t buffer_size = 4 * MiB;

Settings with_and_without() {
  return {"bare", "SETTLE=pin", "RULES=size>=4M settle=pin", "SETTLE=pin & POLICY=normal_only"};
}

struct Buffers {
  CUcontext context = use_device();
  CUstream stream = new_stream();
  CUdeviceptr device = device_block(buffer_size);
  char* host = copied_block();

  char* copied_block() const {
    char* const block = static_cast<char*>(std::memset(malloc(buffer_size), 1, buffer_size));
    CU(cuMemcpyHtoD(device, block, buffer_size));
    CU(cuCtxSynchronize());
    CHECK_EQ(is_page_locked(block), is_preloaded());
    return block;
  }
};

CUDA_MEMCPY2D rows_to_device(CUdeviceptr to, const void* from) {
  CUDA_MEMCPY2D rows{};
  rows.srcMemoryType = CU_MEMORYTYPE_HOST;
  rows.srcHost = from;
  rows.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  rows.dstDevice = to;
  rows.srcPitch = rows.dstPitch = rows.WidthInBytes = 1024;
  rows.Height = 4;
  return rows;
}

}  // namespace

SCENARIO(a_block_is_pinned_once_half_of_it_has_been_copied, {"SETTLE=pin"}) {
  const Buffers buffers;
  char* const block = static_cast<char*>(malloc(buffer_size));
  for (std::size_t quarter = 1; quarter <= 8; ++quarter) {
    CU(quarter % 2 == 0 ? cuMemcpyDtoHAsync(block, buffers.device, buffer_size / 4, buffers.stream)
                        : cuMemcpy(buffers.device, as_address(block + buffer_size / 2), buffer_size / 4));
    CHECK_EQ(is_page_locked(block), quarter >= 2);
  }
  if (is_test_driver()) CHECK_EQ(fake_cuda_calls("cuMemHostRegister_v2"), 2);
  CHECK_EQ(statistics(HUGEFIRST_PINNED).peak_bytes, 2 * buffer_size);
}

SCENARIO(a_source_may_be_overwritten_as_soon_as_the_call_returns, with_and_without()) {
  const Buffers buffers;
  const CUDA_MEMCPY2D rows = rows_to_device(buffers.device, buffers.host);
  const std::vector<std::function<CUresult()>> copies = {
      [&] { return cuMemcpyHtoDAsync(buffers.device, buffers.host, buffer_size, buffers.stream); },
      [&] { return cuMemcpyHtoDAsync(buffers.device, buffers.host, 100, buffers.stream); },
      [&] { return cuMemcpyAsync(buffers.device, as_address(buffers.host), buffer_size, buffers.stream); },
      [&] { return cuMemcpy2DAsync(&rows, buffers.stream); },
      [&] { return cuMemcpyHtoDAsync(buffers.device, buffers.host, buffer_size, buffers.stream); },
      [&] { return cuMemcpy2DAsync(&rows, buffers.stream); }};
  for (char value = 10; const auto& copy : copies) {
    const Delay delay(buffers.stream);
    *buffers.host = ++value;
    CU(copy());
    *opaque(buffers.host) = 0;
    CU(cuStreamSynchronize(buffers.stream));
    CHECK_EQ(first_byte(buffers.device), value);
  }
}

SCENARIO(a_target_is_filled_when_the_call_returns_and_a_small_source_does_not_wait, with_and_without()) {
  const Buffers buffers;
  const Delay before_upload(buffers.stream);
  CU(cuMemcpyHtoDAsync(buffers.device, buffers.host, page_size, buffers.stream));
  CHECK(!before_upload.is_over());
  CU(cuMemsetD8Async(buffers.device, 7, buffer_size, buffers.stream));
  CU(cuMemcpyDtoHAsync(buffers.host, buffers.device, buffer_size, buffers.stream));
  CHECK_EQ(opaque(buffers.host)[buffer_size - 1], 7);
}

SCENARIO(the_program_still_sees_pageable_memory_and_can_register_it, with_and_without()) {
  const Buffers buffers;
  CUmemorytype type{};
  unsigned int flags = 0;
  CHECK_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, as_address(buffers.host + 9)),
           CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemHostGetFlags(&flags, buffers.host), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(cuMemHostUnregister(buffers.host), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  CU(cuMemHostRegister(buffers.host + MiB, MiB, 0));
  CU(cuMemHostGetFlags(&flags, buffers.host + MiB));

  // It is now the program's own pinned memory, whose copies do not wait.
  const Delay delay(buffers.stream);
  CU(cuMemcpyDtoHAsync(buffers.host + MiB, buffers.device, MiB, buffers.stream));
  CHECK(!delay.is_over());
  CU(cuMemHostUnregister(buffers.host + MiB));
  CHECK(!is_page_locked(buffers.host));
}

SCENARIO(a_pinned_block_can_be_resized_and_freed_in_a_callback, with_and_without()) {
  const Buffers buffers;
  char* const grown = static_cast<char*>(realloc(opaque(buffers.host), 4 * buffer_size));
  CHECK_EQ(grown[buffer_size - 1], 1);
  char* const block = buffers.copied_block();
  const Delay delay(buffers.stream);
  CU(cuLaunchHostFunc(buffers.stream, free, block));
  CU(cuStreamSynchronize(buffers.stream));
  make_a_call_that_waits();
  CHECK(!is_page_locked(block) && !is_page_locked(buffers.host));
  if (is_preloaded()) CHECK_EQ(limits().pin_used_bytes, 0);
}

SCENARIO(captures_and_graphs_see_only_pageable_memory, {"SETTLE=pin"}) {
  need_test_driver();
  const Buffers buffers;
  char* const other = buffers.copied_block();
  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture(buffers.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(!is_page_locked(buffers.host) && !is_page_locked(other));
  CU(cuMemcpyHtoDAsync(buffers.device, buffers.host, buffer_size, buffers.stream));
  CU(cuStreamEndCapture(buffers.stream, &graph));
  for (int i = 0; i < 2; ++i) {
    for (char* const block : {buffers.host, other}) CU(cuMemcpyHtoD(buffers.device, block, buffer_size));
  }
  CHECK(!is_page_locked(buffers.host) && is_page_locked(other));
  CHECK_EQ(cuGraphMemcpyNodeSetParams(nullptr, nullptr), CUDA_ERROR_INVALID_VALUE);
  for (int i = 0; i < 20; ++i) CU(cuMemcpyHtoD(buffers.device, other, buffer_size));
  CHECK(!is_page_locked(other));
}

SCENARIO(pinned_blocks_survive_fork_and_reset, with_and_without()) {
  const Buffers buffers;
  free(buffers.copied_block());
  CHECK_EQ(in_child([&] {
             CHECK_EQ(buffers.host[buffer_size - 1]++, 1);
             free(opaque(buffers.host));
             fill(malloc(2 * buffer_size), 2 * buffer_size);
           }),
           0);
  CU(cuDevicePrimaryCtxReset(0));
  CHECK_EQ(buffers.host[buffer_size - 1], 1);
  if (is_preloaded()) CHECK(limits().pin_used_bytes == 0 && statistics(HUGEFIRST_PINNED).live_bytes == 0);
  use_device();
  const CUdeviceptr device = device_block(buffer_size);
  for (int i = 0; i < 2; ++i) CU(cuMemcpyHtoD(device, buffers.host, buffer_size));
  CHECK_EQ(is_page_locked(buffers.host), is_preloaded());
}

SCENARIO(at_the_limit_the_least_recently_copied_gives_way, {"SETTLE=pin & PIN_LIMIT=12M"}) {
  const Buffers buffers;
  char *const second = buffers.copied_block(), *const third = buffers.copied_block();
  CU(cuMemcpyHtoD(buffers.device, buffers.host, 10));
  char* const fourth = buffers.copied_block();
  CHECK(is_page_locked(buffers.host) && !is_page_locked(second) && is_page_locked(third));
  pinned_block(2 * buffer_size);
  CHECK(!is_page_locked(buffers.host) && !is_page_locked(third) && is_page_locked(fourth));

  // Blocks that take turns do not go on pushing each other out.
  if (!is_test_driver()) return;
  const long before = fake_cuda_calls("cuMemHostRegister_v2");
  for (int i = 0; i < 100; ++i) CU(cuMemcpyHtoD(buffers.device, i % 2 == 0 ? second : third, buffer_size));
  CHECK_LE(fake_cuda_calls("cuMemHostRegister_v2") - before, 6);
}

HELPER(three_fates) {
  const Buffers buffers;
  opaque(malloc(10 * MiB));
  fake_cuda_fail("cuMemHostRegister_v2", 0, 1, CUDA_ERROR_OPERATING_SYSTEM);
  CU(cuMemcpyDtoH(malloc(2 * MiB), buffers.device, 2 * MiB));
  CHECK_EQ(status_bytes("VmLck"), 2 * MiB);
}

SCENARIO(the_summary_tells_what_was_settled_and_why, {"bare"}) {
  need_test_driver();
  CHECK_HAS(run_helper("three_fates", "SETTLE=pin & STATS=1").err,
            "  settled: 4 MiB pinned, 2 MiB locked, 10 MiB left pageable\n"
            "    10 MiB not pinned: not copied to or from a GPU, or only a small part was\n"
            "    2 MiB not pinned: the driver refused");
}

SCENARIO(threads_copy_resize_and_free_under_a_tight_limit, {"SETTLE=pin & PIN_LIMIT=40M", "SETTLE=pin"}) {
  CUcontext context = use_device();
  std::vector<std::thread> threads;
  for (unsigned seed = 1; seed <= 4; ++seed) {
    threads.emplace_back([=] {
      CU(cuCtxSetCurrent(context));
      CUstream stream = new_stream();
      const CUdeviceptr device = device_block(buffer_size);
      std::minstd_rand random(seed);
      std::vector<char*> blocks(3);
      for (int step = 1; step < 120; ++step) {
        char*& block = blocks[random() % blocks.size()];
        if (random() % 4 == 0) free(std::exchange(block, nullptr));
        if (block == nullptr || random() % 8 == 0)
          block = static_cast<char*>(realloc(block, buffer_size + random() % MiB));
        block[0] = block[buffer_size - 1] = static_cast<char>(step);
        CU(cuMemcpyHtoDAsync(device, block, buffer_size, stream));
        block[0] = block[buffer_size - 1] = 0;
        CU(cuMemcpyDtoHAsync(opaque(block), device, buffer_size, stream));
        CHECK(opaque(block)[0] == step && block[buffer_size - 1] == step);
      }
      for (char* const block : blocks) free(block);
    });
  }
  for (std::thread& thread : threads) thread.join();
  make_a_call_that_waits();
  CHECK(limits().pin_used_bytes == 0 && status_bytes("VmLck") == 0);
  CHECK_LE(statistics(HUGEFIRST_PINNED).peak_bytes, limits().pin_limit_bytes);
}

SCENARIO(a_copy_between_host_blocks_keeps_its_order_and_pins_nothing, with_and_without()) {
  const Buffers buffers;
  const Delay delay(buffers.stream);
  CU(cuLaunchHostFunc(
      buffers.stream, [](void* block) { *static_cast<char*>(block) = 9; }, buffers.host));
  char seen = 0;
  CU(cuMemcpyAsync(as_address(&seen), as_address(buffers.host), 1, buffers.stream));
  CHECK_EQ(*opaque(&seen), 9);
  void* const other = malloc(buffer_size);
  CU(cuMemcpy(as_address(other), as_address(buffers.host), buffer_size));
  CHECK(!is_page_locked(other));
}

SCENARIO(discarding_pages_unpins_their_block, with_and_without()) {
  const Buffers buffers;
  const auto page = (as_address(buffers.host) + MiB) / page_size * page_size;
  CHECK_EQ(madvise(as_pointer(page), MiB, MADV_DONTNEED), 0);
  CU(cuMemcpyHtoD(buffers.device, as_pointer(page), MiB));
  CHECK(!is_page_locked(buffers.host) && first_byte(buffers.device) == 0);
}

SCENARIO(a_freed_block_holds_up_neither_queries_nor_malloc, {"SETTLE=pin & HOST_LIMIT=100M"}) {
  const Buffers buffers;
  void* const block = malloc(64 * MiB);
  CU(cuMemcpyHtoD(device_block(64 * MiB), block, 64 * MiB));
  const Delay delay(buffers.stream);
  free(block);
  CHECK(opaque(malloc(64 * MiB)) != nullptr);
  attribute<int>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, buffers.device);
  CU(cuMemcpyHtoDAsync(buffers.device, buffers.host, 100, buffers.stream));
  CHECK(!delay.is_over());
  make_a_call_that_waits();
  CHECK(limits().pin_used_bytes == buffer_size && limits().host_used_bytes <= 100 * MiB);
}

SCENARIO(a_block_that_stays_registered_is_not_reused, {"SETTLE=pin"}) {
  need_test_driver();
  const Buffers buffers;
  free(opaque(buffers.host));
  fake_cuda_fail("cuMemHostUnregister", 0, 1, CUDA_ERROR_UNKNOWN);
  make_a_call_that_waits();
  CHECK(is_page_locked(buffers.host) && opaque(malloc(buffer_size)) != buffers.host);
}

SCENARIO(a_block_that_the_program_registered_can_be_locked, {"SETTLE=pin"}) {
  const Buffers buffers;
  CU(cuMemHostRegister(buffers.host, buffer_size, 0));
  CU(cuMemHostUnregister(buffers.host));
  CHECK(hugefirst_settle(buffers.host, buffer_size, HUGEFIRST_SETTLE_LOCK) == HUGEFIRST_SETTLE_LOCK &&
        status_bytes("VmLck") == buffer_size);
}
