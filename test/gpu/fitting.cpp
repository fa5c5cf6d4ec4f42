// What fits under the driver fits under us, and the cache goes when its memory is needed.
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

constexpr std::size_t script_steps = 1500;

bool is_with_driver(CUdeviceptr address) {
  return behind_the_preload<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange_v2")(nullptr, nullptr, address) ==
         CUDA_SUCCESS;
}

CUdeviceptr cached_block(std::size_t size) {
  const CUdeviceptr block = device_block(size);
  CU(cuMemFree(block));
  CHECK(is_with_driver(block));
  return block;
}

bool leaves_within(CUdeviceptr block, std::chrono::milliseconds time) {
  for (const auto end = std::chrono::steady_clock::now() + time; std::chrono::steady_clock::now() < end; usleep(5000)) {
    if (!is_with_driver(block)) return true;
  }
  return false;
}

struct Made {
  enum class Kind { plain, stream_ordered, virtual_memory } kind;
  CUdeviceptr name;
};

CUresult make(Made& made, std::size_t size) {
  const CUmemAllocationProp properties = on_device();
  if (made.kind == Made::Kind::plain) return cuMemAlloc(&made.name, size);
  if (made.kind == Made::Kind::stream_ordered) return cuMemAllocAsync(&made.name, size, nullptr);
  return cuMemCreate(&made.name, (size / (2 * MiB) + 1) * 2 * MiB, &properties, 0);
}

// Takes its own of the steps that a seed draws. `outcomes` has a letter for each: without the preload it is filled in,
// and with it the requests that the driver refused are left out.
void take_turns(int self, int processes, std::atomic<std::size_t>& turn, char* outcomes) {
  use_device();
  std::mt19937_64 script(std::stoul(arguments().at(0)));
  const std::size_t smallest = std::stoul(arguments().at(2));
  std::vector<Made> live;
  for (std::size_t step = 0, size = smallest; step < script_steps; ++step) {
    const std::array draws = {script(), script(), script(), script()};
    // Sizes come again, or nearly so.
    size = draws[1] % 3 == 0 ? smallest + draws[2] % (std::size_t{4096} << draws[3] % 15)
                             : std::max(size - draws[2] % 2 * (size / 9), smallest);
    if (static_cast<int>(step / 7) % processes != self) continue;
    while (turn != step) std::this_thread::yield();
    if (!live.empty() && draws[0] % 100 < (step / 200 % 2 == 0 ? 35U : 55U)) {
      std::swap(live[draws[2] % live.size()], live.back());
      CU(live.back().kind == Made::Kind::virtual_memory ? cuMemRelease(live.back().name) : cuMemFree(live.back().name));
      live.pop_back();
    } else if (outcomes[step] != 'n') {
      Made made{draws[0] / 100 % 8 < 3 ? static_cast<Made::Kind>(draws[0] / 100 % 8) : Made::Kind::plain, 0};
      outcomes[step] = make(made, size) == CUDA_SUCCESS ? 'y' : 'n';
      if (outcomes[step] == 'y') live.push_back(made);
    }
    ++turn;
  }
  while (turn != script_steps) std::this_thread::yield();
}

// `spare_mib` is how much larger our GPU is than the driver's.
void check_scripts(int processes, std::size_t smallest, int spare_mib) {
  need_test_driver();
  for (int seed = 0; seed < 3; ++seed) {
    const TemporaryFolder folder;
    const auto outcomes = [&](const std::string& settings, int mib, const std::string& known) {
      const Outcome outcome = run_helper(
          "follows_a_script", settings + " & +FAKE_CUDA_MIB=" + show(mib) + " & +FAKE_CUDA_SHARED=" + folder / settings,
          {show(seed), show(processes), show(smallest), known});
      CHECK_EQ(outcome.err, "");
      return outcome.out;
    };
    const std::string drivers = outcomes("bare", 256, "");
    CHECK(contains(drivers, "n") && contains(drivers, "y"));
    for (const char* const settings : {"DEVICE_CACHE=4%", "DEVICE_CACHE=50% & POLICY=normal_only"})
      CHECK_EQ(outcomes(settings, 256 + spare_mib, drivers), drivers);
  }
}

}  // namespace

HELPER(follows_a_script) {
  struct Shared {
    std::atomic<std::size_t> turn;
    std::array<char, script_steps + 1> outcomes;
  };
  auto& shared =
      *static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::fill_n(shared.outcomes.begin(), script_steps, '.');
  std::ranges::copy(arguments().at(3), shared.outcomes.begin());
  const int processes = std::stoi(arguments().at(1)), self = processes == 2 && fork() == 0 ? 1 : 0;
  alarm(60);
  take_turns(self, processes, shared.turn, shared.outcomes.data());
  if (self == 0) wait(nullptr), std::printf("%s", shared.outcomes.data());
}

SCENARIO(large_blocks_fit_wherever_the_drivers_do, {"bare"}) { check_scripts(1, MiB + 1, 0); }
SCENARIO(one_process_does_not_starve_another, {"bare"}) { check_scripts(2, MiB + 1, 0); }

// A reused block lies elsewhere in its page than a new one would, so the pages fill differently.
SCENARIO(small_blocks_fit_within_a_few_pages_of_the_drivers, {"bare"}) { check_scripts(1, 1, 4); }

SCENARIO(a_call_that_fills_an_idle_gpu_gives_the_cache_back, {""}) {
  use_device();
  const CUdeviceptr block = cached_block(8 * MiB);
  device_block(really_free_bytes() - 64 * MiB);
  CHECK(leaves_within(block, std::chrono::milliseconds(is_test_driver() ? 1 : 1000)));
}

HELPER(fills_the_gpu_behind_a_waiting_stream) {
  use_device();
  const CUdeviceptr block = cached_block(8 * MiB);
  static std::atomic<bool> may_go_on = false;
  CUstream stream = new_stream();
  CU(cuLaunchHostFunc(
      stream, [](void*) { may_go_on.wait(false); }, nullptr));
  alarm(20);
  device_block(really_free_bytes() - 64 * MiB);
  usleep(200'000);
  free_bytes();
  device_block(4 * MiB);
  CUgraph graph = nullptr;
  CUstream captured = new_stream();
  CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  usleep(120'000);
  CU(cuStreamEndCapture(captured, &graph));
  may_go_on = true;
  may_go_on.notify_all();
  CHECK(leaves_within(block, std::chrono::seconds(5)));
}

SCENARIO(a_busy_gpu_gets_the_cache_back_later_and_no_call_waits, {"bare"}) {
  need_test_driver();
  for (const char* const driver : {"fake-cuda", "fake-cuda/12"}) {
    const Outcome outcome = run_helper("fills_the_gpu_behind_a_waiting_stream", "+LD_LIBRARY_PATH=" + built(driver));
    CHECK_EQ(outcome.err + show(outcome.status), "0");
  }
}

HELPER(sleeps_while_a_stranger_fills_the_gpu) {
  use_device();
  const CUdeviceptr block = cached_block(8 * MiB);
  CHECK(!leaves_within(block, std::chrono::milliseconds(200)));
  Process stranger({built("test/gpu_scenarios"), "--body", "holds_and_caches", "4000", "0"},
                   "bare & +FAKE_CUDA_SHARED=" + arguments().at(0));
  stranger.wait_for_output("ready");
  const bool has_left = leaves_within(block, std::chrono::seconds(5));
  kill(stranger.pid(), SIGKILL);
  CHECK(has_left);
}

SCENARIO(the_cache_goes_when_a_process_without_the_library_fills_the_gpu, {"bare"}) {
  need_test_driver();
  const TemporaryFolder folder;
  const Outcome outcome =
      run_helper("sleeps_while_a_stranger_fills_the_gpu", "+FAKE_CUDA_SHARED=" + folder / "gpus", {folder / "gpus"});
  CHECK_EQ(outcome.err + show(outcome.status), "0");
}

SCENARIO(a_cache_that_is_not_used_goes_and_its_thread_too, {"HOST_POLICY=off"}) {
  need_test_driver();
  use_device();
  const auto threads = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
  const auto before = threads();
  CHECK(leaves_within(cached_block(8 * MiB), std::chrono::seconds(15)));
  for (int i = 0; i < 500 && threads() > before; ++i) usleep(10'000);
  CHECK_LE(threads(), before);
}

SCENARIO(what_is_called_free_can_be_allocated, {"", "DEVICE_LIMIT=101M", "DEVICE_RESERVE=3333M"}) {
  need_test_driver();
  use_device();
  std::vector<CUdeviceptr> small(40);
  for (CUdeviceptr& block : small) block = device_block(300'000);
  for (std::size_t i = 0; i < small.size(); ++i) {
    if (i % 6 != 0) CU(cuMemFree(small[i]));
  }
  cached_block(6 * MiB);
  for (std::size_t free = 0; (free = free_bytes()) != 0;) device_block(free);
}

SCENARIO(a_pools_memory_counts_against_its_own_gpu, {"DEVICE_LIMIT=100M"}) {
  use_device(1);
  need_peers();
  use_device(0);
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
  std::array<CUmemoryPool, 2> pools{};
  CU(cuDeviceGetDefaultMemPool(pools.data(), 1));
  CU(cuMemPoolCreate(&pools[1], &properties));
  for (CUmemoryPool pool : pools) {
    CUdeviceptr block = 0, refused = 0;
    CU(cuMemAllocFromPoolAsync(&block, 64 * MiB, pool, nullptr));
    CHECK(limits(0).device_used_bytes == 0 && limits(1).device_used_bytes == 64 * MiB);
    standard_error_of(
        [&] { CHECK_EQ(cuMemAllocFromPoolAsync(&refused, 64 * MiB, pool, nullptr), CUDA_ERROR_OUT_OF_MEMORY); });
    CU(cuMemFreeAsync(block, nullptr));
    CHECK_EQ(limits(1).device_used_bytes, 0);
  }
}

SCENARIO(pinned_blocks_take_at_most_a_quarter_more, {"", "POLICY=huge_first_p2p", "THRESHOLD=0"}) {
  need_test_driver();
  use_device();
  std::mt19937_64 random(3);
  for (int i = 0; i < 40; ++i) {
    const std::size_t size = 600'000 + random() % (4 * MiB);
    // A larger one is in the cache for every other block.
    if (i % 2 == 0) CU(cuMemFreeHost(pinned_block(size + size / 10)));
    CHECK_LE(size_of(as_address(pinned_block(size))), size + size / 4);
  }
  const std::size_t start = status_bytes("VmRSS");
  for (const std::size_t size : {1'100'000UL, 2'200'000UL, 4'400'000UL, 6'400'000UL}) {
    for (int i = 0; i < 8; ++i) std::memset(pinned_block(size, CU_MEMHOSTALLOC_DEVICEMAP), 1, size);
  }
  CHECK_LE(status_bytes("VmRSS") - start, 8 * 14'100'000 / 4 * 5);
}

SCENARIO(nothing_is_registered_where_that_would_not_lock_it, {"SETTLE=pin & +FAKE_CUDA_WITHOUT=page_locking"}) {
  need_test_driver();
  use_device();
  CHECK(is_page_locked(pinned_block(8 * MiB)));
  const CUdeviceptr target = device_block(8 * MiB);
  const char* const source = touched(8 * MiB);
  CHECK_HAS(standard_error_of([&] {
              for (int i = 0; i < 4; ++i) CU(cuMemcpyHtoD(target, source, 8 * MiB));
            }),
            "cannot pin 8 MiB");
  CHECK(fake_cuda_calls("cuMemHostAlloc") == 1 && fake_cuda_calls("cuMemHostRegister_v2") == 0);
  CHECK_EQ(statistics(HUGEFIRST_PINNED).live_bytes, 8 * MiB);
}
