// Allocator micro-workloads. Usage: micro NAME [ARG]. Some print "metric=<number>".
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {
constexpr size_t MiB = size_t{1} << 20, GiB = size_t{1} << 30;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }
template <class T>
void keep(T value) {
  asm volatile("" : : "r"(value) : "memory");
}
struct Rng {
  uint64_t s = 88172645463325252ull;
  uint64_t operator()() {
    s ^= s << 13;
    s ^= s >> 7;
    s ^= s << 17;
    return s;
  }
};

// free+malloc pairs of 16-512 B over a ring of 64 live blocks. Metric: ns per pair per thread.
void small_pairs(int threads, size_t pairs) {
  auto body = [pairs] {
    void* ring[64] = {};
    for (size_t i = 0; i < pairs; ++i) {
      void*& slot = ring[i & 63];
      free(slot);
      slot = malloc(16 + ((i * 7) % 31 + (i >> 6 & 1)) * 16);
      keep(slot);
    }
    for (void* p : ring) free(p);
  };
  double start = now();
  std::vector<std::thread> others;
  for (int t = 1; t < threads; ++t) others.emplace_back(body);
  body();
  for (auto& t : others) t.join();
  printf("metric=%.3f\n", (now() - start) * 1e9 / static_cast<double>(pairs));
}

// Fill a 1 GiB table, then update random words. Metric: ns per update.
void table() {
  constexpr size_t words = GiB / 8, updates = 20'000'000;
  auto* t = static_cast<uint64_t*>(malloc(GiB));
  for (size_t i = 0; i < words; ++i) t[i] = i;
  Rng rng;
  double start = now();
  for (size_t i = 0; i < updates; ++i) t[rng() & (words - 1)] += i;
  keep(t);
  printf("metric=%.3f\n", (now() - start) * 1e9 / updates);
  free(t);
}

// Allocate, fill and free buffers of 2-64 MiB, with four live at a time.
void churn(size_t rounds) {
  Rng rng;
  void* live[4] = {};
  for (size_t i = 0; i < rounds; ++i) {
    size_t size = 2 * MiB + rng() % (62 * MiB);
    void*& slot = live[i & 3];
    free(slot);
    slot = malloc(size);
    memset(slot, 1, size);
    keep(slot);
  }
  for (void* p : live) free(p);
}

// Grow one buffer by 1.25x to 1 GiB, filling each new part. Metric: ms inside realloc.
void grow() {
  char* p = nullptr;
  double in_realloc = 0;
  for (size_t old = 0, size = 65536; old < GiB; old = size, size = std::min(GiB, size + size / 4)) {
    double start = now();
    p = static_cast<char*>(realloc(p, size));
    in_realloc += now() - start;
    memset(p + old, 1, size - old);
    keep(p);
  }
  printf("metric=%.3f\n", in_realloc * 1e3);
  free(p);
}

// Build a std::map of 2M nodes in scattered order, then look up random keys.
void chase() {
  constexpr uint64_t nodes = 2'000'000, lookups = 400'000;
  auto& map = *new std::map<uint64_t, uint64_t>;  // Leaked: teardown is not under test.
  for (uint64_t i = 0; i < nodes; ++i) map.emplace(i % 1000 * (nodes / 1000) + i / 1000, i);
  Rng rng;
  uint64_t sum = 0;
  double start = now();
  for (uint64_t i = 0; i < lookups; ++i) sum += map.find((rng() + (sum & 1)) % nodes)->second;
  keep(sum);
  printf("metric=%.3f\n", (now() - start) * 1e9 / lookups);
}

// calloc 4 GiB and touch one byte per 2 MiB in the first quarter. Look at peak RSS.
void sparse(size_t rounds) {
  for (size_t r = 0; r < rounds; ++r) {
    auto* p = static_cast<char*>(calloc(4, GiB));
    for (size_t i = 0; i < GiB; i += 2 * MiB) p[i] = 1;
    keep(p);
    free(p);
  }
}

// One thread allocates messages of 16-1024 B, and another reads and frees them. Metric: ns per message.
void handoff(size_t messages) {
  using Batch = std::array<char*, 256>;
  std::vector<Batch> ring(64);
  std::atomic<size_t> written = 0, read = 0;
  const size_t batches = messages / Batch().size();
  double start = now();
  std::thread consumer([&] {
    for (size_t n = 0; n < batches; read = ++n) {
      while (written == n) std::this_thread::yield();
      for (char* message : ring[n % ring.size()]) {
        keep(*message);
        free(message);
      }
    }
  });
  Rng rng;
  for (size_t n = 0; n < batches; written = ++n) {
    while (n - read == ring.size()) std::this_thread::yield();
    for (char*& message : ring[n % ring.size()]) *(message = static_cast<char*>(malloc(16 + rng() % 1009))) = 1;
  }
  consumer.join();
  printf("metric=%.3f\n", (now() - start) * 1e9 / static_cast<double>(messages));
}

// Replace random ones of this many live buffers of 2-6 MiB. Metric: us per buffer, once all are there.
void crowd(size_t count) {
  constexpr size_t rounds = 600;
  Rng rng;
  std::vector<void*> live(count);
  auto replace = [&](void*& slot) {
    free(slot);
    size_t size = 2 * MiB + rng() % (4 * MiB);
    keep(memset(slot = malloc(size), 1, size));
  };
  for (void*& slot : live) replace(slot);
  double start = now();
  for (size_t i = 0; i < rounds; ++i) replace(live[rng() % count]);
  printf("metric=%.3f\n", (now() - start) * 1e6 / rounds);
}

// Start /bin/true again and again. Metric: us per process.
void spawn(size_t count) {
  std::array<char*, 2> words = {const_cast<char*>("/bin/true"), nullptr};
  double start = now();
  for (size_t i = 0; i < count; ++i) {
    pid_t child = 0;
    if (posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) != 0) exit(1);
    waitpid(child, nullptr, 0);
  }
  printf("metric=%.3f\n", (now() - start) * 1e6 / static_cast<double>(count));
}

// Not a workload: faults memory in, so that a VM's host backs it before the next run.
void prewarm(size_t bytes) {
  void* p = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(p, bytes, MADV_HUGEPAGE);
  madvise(p, bytes, 23 /* MADV_POPULATE_WRITE */);
}
}  // namespace

int main(int argc, char** argv) {
  std::string name = argc > 1 ? argv[1] : "";
  auto arg = [&](size_t fallback) { return argc > 2 ? strtoull(argv[2], nullptr, 10) : fallback; };
  if (name == "small1")
    small_pairs(1, arg(40'000'000));
  else if (name == "small2")
    small_pairs(2, arg(40'000'000));
  else if (name == "table")
    table();
  else if (name == "churn")
    churn(arg(80));
  else if (name == "grow")
    grow();
  else if (name == "map")
    chase();
  else if (name == "sparse")
    sparse(arg(1));
  else if (name == "handoff")
    handoff(arg(10'000'000));
  else if (name == "crowd")
    crowd(arg(30));
  else if (name == "spawn")
    spawn(arg(100));
  else if (name == "prewarm")
    prewarm(arg(2048) * MiB);
  else
    return fputs("usage: micro small1|small2|table|churn|grow|map|sparse|handoff|crowd|spawn [N]\n", stderr), 2;
}
