// The pinned hook: huge shared pages, its cache and PIN_LIMIT.
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <cstring>

#include "test/gpu/gpu.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/nodes.hpp"
#include "test/harness/seccomp.hpp"

using namespace test;

namespace {

constexpr int advice_collapse = 25;

void need_huge_shared_memory() {
  need_thp();
  need("MADV_COLLAPSE");
}

bool is_ours(const void* block) { return (describe(HUGEFIRST_PINNED, block).flags & HUGEFIRST_BLOCK_HUGE) != 0; }

}  // namespace

SCENARIO(large_pinned_blocks_are_huge_shared_and_registered_once,
         {"", "POLICY=huge_only", "POLICY=huge_first_p2p", "system:hugetlb=80 & PAGES=hugetlb"}) {
  need_huge_shared_memory();
  use_device();
  const std::string threads = split(split(read_file("/proc/self/status"), "Threads:").at(1), "\n").at(0);
  for (const std::size_t size : {1700 * KiB, 131 * MiB}) {
    void* block = nullptr;
    CU(size > 2 * MiB ? cuMemHostAlloc(&block, size, 0) : cuMemAllocHost(&block, size));
    const Pages pages = pages_around(block, size);
    CHECK(pages.are_all_huge() && pages.is_shared && is_page_locked(block) &&
          is_page_locked(static_cast<char*>(block) + size - 1));
  }
  if (!is_test_driver()) return;
  CHECK(fake_cuda_calls("cuMemHostRegister_v2") == 2 && fake_cuda_calls("cuMemHostAlloc") == 0);
  usleep(20'000);  // A joined thread leaves /proc a moment later.
  CHECK_HAS(read_file("/proc/self/status"), "Threads:" + threads + "\n");
}

SCENARIO(nodes_pinned_blocks_lie_by_their_gpu_or_where_a_rule_says, {"RULES=space=pinned size=40M numa=0"}) {
  need_two_nodes();
  if (!is_test_driver()) skip("it knows only where the test driver's GPUs are");
  for (const int device : {0, 1}) {
    move_to_node(1 - device);
    use_device(device);
    CHECK_EQ(percent_on_node(device, std::memset(pinned_block(36 * MiB), 1, 36 * MiB), 36 * MiB), 100);
  }
  move_to_node(1);
  CU(cuMemFreeHost(pinned_block(41 * MiB)));
  CHECK_EQ(percent_on_node(0, std::memset(pinned_block(40 * MiB), 1, 40 * MiB), 40 * MiB), 100);
  CHECK_EQ(percent_on_node(1, touched(8 * MiB), 8 * MiB), 100);

  const unsigned long first = 1;
  CHECK_EQ(syscall(SYS_set_mempolicy, MPOL_BIND, &first, 64L), 0);
  CHECK_EQ(percent_on_node(0, std::memset(pinned_block(8 * MiB), 1, 8 * MiB), 8 * MiB), 100);
}

SCENARIO(sizes_a_pinned_gibibyte_gets_such_a_page, {"system:1g=1 & PAGES=1G,thp"}) {
  use_device();
  CHECK_EQ(pages_around(pinned_block(GiB), GiB).hugetlb_bytes, GiB);
}

SCENARIO(an_unprivileged_user_on_one_cpu_gets_them_too, {""}) {
  need_huge_shared_memory();
  use_device();
  become_unprivileged(8 * MiB);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
  CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  CHECK(pages_around(pinned_block(64 * MiB), 64 * MiB).are_all_huge());
}

SCENARIO(small_and_write_combined_blocks_are_the_drivers, each_policy()) {
  need_huge_shared_memory();
  use_device();
  CHECK_EQ(is_ours(pinned_block(MiB)), option("POLICY").starts_with("huge_only"));
  CHECK_EQ(is_ours(pinned_block(4 * MiB)), option("POLICY").starts_with("huge") || option("POLICY") == "auto");
  CHECK(!is_ours(pinned_block(4 * MiB, CU_MEMHOSTALLOC_WRITECOMBINED)));
  void* block = nullptr;
  CHECK_EQ(cuMemHostAlloc(&block, 4 * MiB, 0x40), CUDA_ERROR_INVALID_VALUE);
  CHECK_EQ(hugefirst_allocate(HUGEFIRST_PINNED, 100, 64 * KiB, HUGEFIRST_DEFAULT_POLICY, &block), HUGEFIRST_OK);
  CHECK(is_aligned(block, 64 * KiB));
}

SCENARIO(pinned_blocks_keep_their_flags_and_device_pointer, {"bare", "", "POLICY=huge_only"}) {
  use_device();
  for (const unsigned int asked : {0U, 1U, 2U, 3U, 4U, 0U, 1U}) {
    char* const block = static_cast<char*>(pinned_block(4 * MiB, asked));
    unsigned int flags = 0;
    CUdeviceptr address = 0;
    CU(cuMemHostGetFlags(&flags, block + 100));
    CU(cuMemHostGetDevicePointer(&address, block + 100, 0));
    CHECK(flags == (asked | CU_MEMHOSTALLOC_DEVICEMAP) && (asked == 4 || address == as_address(block + 100)));
    CHECK_EQ(cuMemFreeHost(block + page_size), CUDA_ERROR_INVALID_VALUE);
    CU(cuMemFreeHost(block));
    CHECK_EQ(cuMemHostGetFlags(&flags, block), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuMemHostGetDevicePointer(&address, block, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuMemHostUnregister(block), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  }
}

SCENARIO(without_huge_pages_the_driver_serves_or_huge_only_fails,
         {"PINNED_POLICY=huge_first", "PINNED_POLICY=huge_only"}) {
  need_huge_shared_memory();
  need_test_driver();
  use_device();
  const bool falls_back = option("PINNED_POLICY") == "huge_first";
  const auto check = [&] {
    void* block = nullptr;
    CHECK_EQ(cuMemHostAlloc(&block, 8 * MiB, 0), falls_back ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
    if (falls_back)
      CHECK(is_page_locked(block) && describe(HUGEFIRST_PINNED, block).flags == HUGEFIRST_BLOCK_FELL_BACK);
  };
  fake_cuda_fail("cuMemHostRegister_v2", 0, 1, CUDA_ERROR_OPERATING_SYSTEM);
  check();
  fake_result(SYS_madvise, ENOMEM, Argument{2, advice_collapse});
  check();
  CHECK_EQ(statistics(HUGEFIRST_PINNED).fallbacks, falls_back ? 2 : 0);
  CHECK(limits().pin_used_bytes == (falls_back ? 16 * MiB : 0) && status_bytes("RssShmem") == limits().pin_used_bytes);
}

SCENARIO(a_block_is_finished_with_normal_pages_when_huge_ones_run_out, {""}) {
  need_huge_shared_memory();
  need_test_driver();
  use_device();
  // One granule in 32 fails. Where it is a block's first, the driver serves, and the next block lies elsewhere.
  fake_result(SYS_madvise, ENOMEM, Argument{1, 2 * MiB}, Argument{2, advice_collapse}, Argument{0, 0, 62 * MiB});
  constexpr std::size_t size = 70 * MiB;
  void* block = nullptr;
  for (int i = 0; i < 3 && fake_cuda_calls("cuMemHostRegister_v2") == 0; ++i) block = pinned_block(size);
  const Pages pages = pages_around(block, size);
  CHECK(pages.resident_bytes == size && pages.huge_bytes != 0 && pages.huge_bytes < size);
  CHECK(is_page_locked(block) && describe(HUGEFIRST_PINNED, block).flags == HUGEFIRST_BLOCK_FELL_BACK);
}

SCENARIO(cached_pinned_pairs_reach_the_driver_once, each_policy()) {
  use_device();
  for (const std::size_t size : {256UL, 100 * KiB, 8 * MiB}) {
    for (int i = 0; i < 20; ++i) CU(cuMemFreeHost(pinned_block(size)));
  }
  const bool caches = option("POLICY") != "off";
  CHECK_EQ(statistics(HUGEFIRST_PINNED).cache_hits, caches ? 57 : 0);
  if (is_test_driver())
    CHECK_EQ(fake_cuda_calls("cuMemHostRegister_v2") + fake_cuda_calls("cuMemHostAlloc"), caches ? 3 : 60);
}

SCENARIO(the_pinned_cache_is_bounded_and_goes_with_its_context, {""}) {
  need_test_driver();
  use_device();
  std::vector<void*> blocks(12);
  for (void*& block : blocks) block = pinned_block(100 * MiB);
  for (void* const block : blocks) CU(cuMemFreeHost(block));
  CHECK(!is_page_locked(blocks.front()) && status_bytes("RssShmem") <= GiB);
  pinned_block(4 * MiB);
  CU(cuDevicePrimaryCtxReset(0));
  CHECK(status_bytes("RssShmem") == 0 && limits().pin_used_bytes == 0);
}

SCENARIO(a_block_that_a_child_shares_is_never_reused, {"bare", ""}) {
  use_device();
  for (const std::size_t size : {4 * KiB, 4 * MiB}) {
    char* const block = static_cast<char*>(pinned_block(size));
    *block = 1;
    std::array<int, 2> signal{};
    CHECK_EQ(pipe(signal.data()), 0);
    const pid_t child = fork();
    char byte = 0;
    if (child == 0) _exit(read(signal[0], &byte, 1) == 1 ? *opaque(block) : 0);
    CU(cuMemFreeHost(block));
    *static_cast<char*>(pinned_block(size)) = 2;
    int status = 0;
    CHECK(write(signal[1], &byte, 1) == 1 && waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 1);
  }
}

SCENARIO(the_pin_limit_counts_every_page_locked_byte,
         {"PIN_LIMIT=64M", "PIN_LIMIT=64M & POLICY=off", "PIN_LIMIT=64M & POLICY=huge_only"}) {
  use_device();
  char* const own =
      static_cast<char*>(mmap(nullptr, 64 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CU(cuMemFreeHost(pinned_block(40 * MiB)));
  CU(cuMemHostRegister(own, 30 * MiB, 0));
  pinned_block(20 * MiB);
  CHECK(limits().pin_used_bytes == 50 * MiB && limits().pin_limit_bytes == 64 * MiB);
  void* block = nullptr;
  const std::string message = standard_error_of([&] {
    CHECK_EQ(cuMemHostAlloc(&block, 16 * MiB, 0), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(cuMemHostRegister(own + 32 * MiB, 16 * MiB, 0), CUDA_ERROR_OUT_OF_MEMORY);
  });
  CHECK_EQ(message, "hugefirst: HUGEFIRST_PIN_LIMIT refused 16 MiB: 50 MiB of 64 MiB are in use\n");
  CU(cuMemHostUnregister(own));
  pinned_block(44 * MiB);
}
