// Many threads mix all sizes, spaces and policies with hooks that come and go, settling and forks, and check every
// byte. STRESS_SECONDS and STRESS_SEED choose a longer or another run.
#include <chrono>
#include <mutex>
#include <random>
#include <thread>

#include "test/harness/kernel.hpp"
#include "test/stress/blocks.hpp"

using namespace test;

namespace {

using Clock = std::chrono::steady_clock;
using Random = std::mt19937_64;

struct Slot {
  std::mutex mutex;
  Block block;
};

std::array<Slot, 256> slots;

std::uint64_t from_environment(const char* name, std::uint64_t fallback) {
  return std::getenv(name) != nullptr ? std::stoull(std::getenv(name)) : fallback;
}

std::size_t any_size(Random& random) {
  const std::size_t top = std::size_t{16} << (random() % 8 == 0 ? 16 + random() % 5 : random() % 16);
  return 8 + random() % top / 8 * 8;
}

std::uint32_t any_policy(Random& random) {
  const auto number = static_cast<std::uint32_t>(random() % 9);
  if (number <= HUGEFIRST_NORMAL_ONLY_P2P) return number;
  return number == 6 ? HUGEFIRST_DEFAULT_POLICY : HUGEFIRST_AUTO;
}

Block make_block(Random& random) {
  Block block{.size = any_size(random)};
  const std::size_t alignment = std::size_t{16} << random() % 18;
  const auto way = random() % 8;
  if (way < 2) block.address = OURS(malloc)(block.size);
  if (way == 2) CHECK(has_words(block.address = OURS(calloc)(block.size, 1), block.size, 0));
  if (way == 3) CHECK(is_aligned(block.address = OURS(memalign)(alignment, block.size), alignment));
  if (way > 3) {
    if (WITH_CUDA && way > 5) block.space = way == 6 ? HUGEFIRST_DEVICE : HUGEFIRST_PINNED;
    // huge_only may be refused, on a machine whose memory is in pieces.
    if (hugefirst_allocate(block.space, block.size, 0, any_policy(random), &block.address) != HUGEFIRST_OK) return {};
  }
  CHECK(block.address != nullptr);
  block.write(random());
  return block;
}

void resize(Block& block, Random& random) {
  const std::size_t size = random() % 2 == 0 ? any_size(random) : block.size + block.size / 32 * 8 + 8;
  void* const resized = OURS(realloc)(block.address, size);
  CHECK(resized != nullptr && has_words(resized, std::min(size, block.size), block.seed));
  block.address = resized;
  block.size = size;
  block.write(random());
}

// Each hook sees its own blocks again, whether or not it is still registered.
std::array<std::atomic<long>, 3> outstanding;

void toggle_hook(std::size_t index) {
  constexpr std::array<std::size_t, 3> min_sizes = {0, 4 * KiB, 2 * MiB};
  const hugefirst_hook hook = make_hook(
      HUGEFIRST_HOST, min_sizes[index],
      [](void* count, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
        const int status = hugefirst_next_allocate(next, request, block);
        if (status == HUGEFIRST_OK) ++*static_cast<std::atomic<long>*>(count);
        return status;
      },
      [](void* count, hugefirst_block* block, const hugefirst_next* next) {
        CHECK_LE(0, --*static_cast<std::atomic<long>*>(count));
        hugefirst_next_release(next, block);
      },
      &outstanding[index]);
  static std::mutex mutex;
  const std::lock_guard held(mutex);
  if (hugefirst_hook_remove(&hook) != HUGEFIRST_OK) add(hook);
}

void check_in_child(const Block& block) {
  CHECK_EQ(in_child([&] {
             alarm(60);
             block.check();
             // Not auto: a sanitizer may hang in starting a thread here.
             hugefirst_set_thread_policy(HUGEFIRST_HOST, HUGEFIRST_HUGE_FIRST, nullptr);
             for (const std::size_t size : {104UL, 3 * MiB}) {
               Block own{HUGEFIRST_HOST, OURS(malloc)(size), size};
               own.write(size);
               own.check();
               own.release();
             }
           }),
           0);
}

void take_a_step(Random& random) {
  Slot& slot = slots[random() % slots.size()];
  const std::lock_guard held(slot.mutex);
  Block& block = slot.block;
  block.check();
  const auto chance = random() % 1000;
  const bool is_host = block.space == HUGEFIRST_HOST && block.address != nullptr;
  if (chance < 2 && is_host) return check_in_child(block);
  if (chance < 4) return static_cast<void>(OURS(malloc_trim)(0));
  if (chance < 12) return toggle_hook(random() % outstanding.size());
  if (chance < 20) {
    constexpr std::array<std::uint32_t, 4> lenient = {HUGEFIRST_DEFAULT_POLICY, HUGEFIRST_DEFAULT_POLICY,
                                                      HUGEFIRST_AUTO, HUGEFIRST_HUGE_FIRST_P2P};
    return CHECK_EQ(hugefirst_set_thread_policy(HUGEFIRST_HOST, lenient[random() % lenient.size()], nullptr),
                    HUGEFIRST_OK);
  }
  if (chance < 200 && is_host && block.size > MiB) {
    return CHECK_LE(0, hugefirst_settle(block.address, block.size, static_cast<std::uint32_t>(random() % 3)));
  }
  if (chance < 400 && is_host) return resize(block, random);
  block.release();
  block = make_block(random);
}

void run_a_round(std::uint64_t seed, Clock::duration length) {
  std::vector<std::jthread> threads;
  for (std::uint64_t number = 0; number < 8; ++number) {
    threads.emplace_back([=, end = Clock::now() + length] {
#if WITH_CUDA
      use_device(static_cast<int>(number % 2));
#endif
      Random random(seed * 8 + number);
      for (int step = 0; step < 50 || Clock::now() < end; ++step) take_a_step(random);
      hugefirst_set_thread_policy(HUGEFIRST_HOST, HUGEFIRST_DEFAULT_POLICY, nullptr);
    });
  }
}

struct Footprint {
  std::size_t resident_bytes, mappings, descriptors;
};

// The caches of device and pinned blocks go with the contexts.
Footprint come_to_rest() {
#if WITH_CUDA
  use_device();
#endif
  for (Slot& slot : slots) {
    slot.block.check();
    slot.block.release();
  }
#if WITH_CUDA
  CHECK_EQ(statistics(HUGEFIRST_DEVICE).live_bytes, 0);
  for (const int device : {0, 1}) CU(cuDevicePrimaryCtxReset(device));
  CHECK_EQ(limits().pin_used_bytes, 0);
#endif
  OURS(malloc_trim)(0);
  return {status_bytes("VmRSS"), mapping_count(), descriptor_count()};
}

void stress() {
  need_thp();
  const std::chrono::milliseconds length(1000 * from_environment("STRESS_SECONDS", 2));
  alarm(static_cast<unsigned>(length.count() / 1000 + 240));
  constexpr std::uint64_t parts = 4;
  std::uint64_t seed = from_environment("STRESS_SEED", 1) << 20U;
  std::vector<Footprint> rests;
  // A pin or a lock that is over its limit says so.
  const std::string said = standard_error_of([&] {
    while (rests.size() < parts) {
      for (const auto end = Clock::now() + length / parts; Clock::now() < end;)
        run_a_round(++seed, std::chrono::milliseconds(500));
      const Footprint now = rests.emplace_back(come_to_rest());
      dprintf(STDOUT_FILENO, "at rest: %zu MiB, %zu mappings, %zu descriptors\n", now.resident_bytes / MiB,
              now.mappings, now.descriptors);
    }
  });
  for (const std::string& line : split(said, "\n")) {
    if (!line.starts_with("hugefirst: cannot ")) fail(__FILE__, __LINE__, said);
  }
  CHECK_EQ(rests.back().descriptors, rests[1].descriptors);
  if (IS_LINKED) return;  // The sanitizers' own memory grows.
  CHECK_LE(rests.back().resident_bytes, rests[1].resident_bytes + 48 * MiB);
  CHECK_LE(rests.back().mappings, rests[1].mappings + 200);
}

const std::string linked = IS_LINKED ? "bare & " : "";

}  // namespace

SCENARIO(mixed_calls_keep_every_byte,
         {linked + "POLICY=auto & SETTLE=pin & LIVE=1", linked + "SETTLE=lock & HOST_LIMIT=8G & THRESHOLD=64K"}) {
  stress();
}

SCENARIO(mixed_calls_keep_every_byte_while_traced,
         {linked + "TRACE=@ & TRACE_SAMPLE=0", linked + "TRACE=@ & RULES=caller=nobody policy=auto"}) {
  stress();
}
