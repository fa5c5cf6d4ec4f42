// Programs that run for long, for the tests of TRACE_LIMIT, of ranges of time and of growth.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

namespace server {

[[gnu::noipa]] void* fills_cache(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* fills_late(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* renews_entry(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* handles_request(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* drips(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* spikes(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void* resizes(void* block, std::size_t size) { return opaque(realloc(block, size)); }
[[gnu::noipa]] char* maps(std::size_t size) {
  return static_cast<char*>(opaque(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)));
}

// A different stack for each path.
[[gnu::noipa]] void* branches(std::size_t path, std::size_t size);
[[gnu::noipa]] void* goes_left(std::size_t path, std::size_t size) { return opaque(branches(path, size)); }
[[gnu::noipa]] void* goes_right(std::size_t path, std::size_t size) { return opaque(branches(path, opaque(size))); }
void* branches(std::size_t path, std::size_t size) {
  return opaque(path == 1 ? drips(size) : path % 2 == 0 ? goes_left(path / 2, size) : goes_right(path / 2, size));
}

void churn(std::vector<void*>& slots, std::mt19937& random) {
  void*& slot = slots[random() % slots.size()];
  if (random() % 4 == 0) {
    slot = resizes(slot, 1 + random() % 5000);
  } else if (random() % 500 == 0) {
    opaque(resizes(slot, opaque(SIZE_MAX / 4)));
  } else {
    free(std::exchange(slot, handles_request(1 + random() % 5000)));
  }
}

}  // namespace server

using namespace server;

// For as many milliseconds as it is given. It goes by the clock, so a slow machine leaks at the same rate: 1000 KiB/s.
HELPER(serves) {
  const std::int64_t length = std::stol(arguments()[0]);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 32; ++i) fills_cache(MiB);
  std::mt19937 random(1);
  std::vector<void*> entries(100), requests(50);
  std::puts("ready");
  std::fflush(stdout);
  for (std::int64_t now = 0, dripped = 0; now < length;) {
    now = std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now() - start).count();
    for (; dripped < now; ++dripped) {
      drips(KiB);
      // Each entry lives for the length of the run, so the first ones are all replaced in it.
      if (dripped % (length / 100) == 0)
        free(std::exchange(entries[static_cast<std::size_t>(dripped / (length / 100)) % 100], renews_entry(64 * KiB)));
      if (dripped == 0)
        std::ranges::generate(entries.begin() + 1, entries.end(), [] { return opaque(malloc(64 * KiB)); });
      if (dripped == length / 8) free(std::memset(spikes(64 * MiB), 1, 64 * MiB));
      if (dripped == length * 2 / 3) fills_late(16 * MiB);
    }
    for (int i = 0; i < 200; ++i) free(std::exchange(requests[random() % 50], handles_request(random() % 200'000)));
    usleep(500);
  }
}

// The same calls each time, for as many rounds as it is given, on this many threads.
HELPER(repeats_itself) {
  const std::size_t rounds = std::stoul(arguments()[0]);
  void* const module = dlopen(built("test/module_one.so").c_str(), RTLD_NOW);
  reinterpret_cast<void* (*)()>(dlsym(module, "one"))();
  dlclose(module);
  char* const mapping = maps(16 * MiB);
  std::memset(mapping, 1, 16 * MiB);
  free(std::memset(spikes(64 * MiB), 1, 64 * MiB));
  munmap(mapping + 4 * MiB, 4 * MiB);
  for (int i = 0; i < 300; ++i) fills_cache(777);
  std::puts("ready");
  std::fflush(stdout);
  std::vector<std::thread> threads;
  for (std::size_t seed = std::stoul(arguments()[1]); seed != 0; --seed) {
    threads.emplace_back([=] {
      std::mt19937 random(seed);
      std::vector<void*> slots(200);
      for (std::size_t round = 0; round < rounds; ++round) {
        churn(slots, random);
        if (round % 50 == 0) free(branches(0x10000 + random() % 0x10000, 10));
        if (round % (rounds / 100) == 0) drips(333);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

HELPER(has_many_stacks) {
  const std::size_t count = std::stoul(arguments()[0]);
  for (std::size_t path = count; path < 2 * count; ++path) branches(path, 16 + path % 64);
}

// Few blocks are live, but ever other stacks hold them.
HELPER(wanders) {
  std::mt19937 random(1);
  std::vector<void*> slots(300);
  for (int i = 0; i < 200'000; ++i)
    free(std::exchange(slots[random() % 300], branches(0x10000 + random() % 0x10000, 100)));
}

// As a collector does that stops the world, and allocates while it is stopped.
HELPER(stops_a_thread) {
  static std::atomic<bool> is_stopped;
  signal(SIGUSR1, [](int) {
    for (is_stopped = true; is_stopped;) sched_yield();
  });
  std::thread worker([] {
    for (;;) munmap(maps(page_size), page_size);
  });
  alarm(100);
  for (int i = 0; i < 200; ++i) {
    usleep(200);
    pthread_kill(worker.native_handle(), SIGUSR1);
    while (!is_stopped) sched_yield();
    munmap(maps(page_size), page_size);
    is_stopped = false;
  }
  _exit(0);
}

// Each fills a cache as it starts, and then leaks. They end together.
HELPER(adds_workers) {
  for (int worker = 0; worker < 8; ++worker) {
    usleep(200'000);
    if (fork() != 0) continue;
    fills_cache(32 * MiB);
    for (int i = 0; i < 180 - 20 * worker; ++i) drips(4 * KiB), usleep(10'000);
    _exit(0);
  }
  while (wait(nullptr) > 0) {
  }
}
