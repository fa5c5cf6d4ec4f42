// Programs for the tests of tracing to trace. Each size is used in one place, so that a test can find its blocks.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/machine_code.hpp"

using namespace test;

namespace subject {

[[gnu::always_inline]] inline void* inlined_leaf(std::size_t size) { return opaque(malloc(size)); }

template <class Tag>
[[gnu::noipa]] void* holds_the_peak(std::size_t size) {
  return inlined_leaf(size);
}

[[gnu::noipa]] void* leaks(std::size_t size) { return opaque(malloc(size)); }
[[gnu::noipa]] void churns(std::size_t size) { free(opaque(malloc(size))); }

[[gnu::noipa]] void* descends(int depth, std::size_t size) {
  return opaque(depth == 0 ? leaks(size) : descends(depth - 1, size));
}

[[gnu::noipa]] void* realigns_its_stack(std::size_t size) {
  alignas(256) std::array<char, 256> aligned{};
  opaque(aligned.data());
  opaque(alloca(opaque(size)));
  return opaque(leaks(size));
}

// Each calls the one that the next digit of `rest` picks, in base 3. The first two have frames of one size.
void follows(std::size_t rest, std::size_t size);
[[gnu::noipa]] void turn_0(std::size_t rest, std::size_t size) { follows(rest, size), opaque(size); }
[[gnu::noipa]] void turn_1(std::size_t rest, std::size_t size) { follows(rest, size), opaque(rest); }
[[gnu::noipa]] void turn_2(std::size_t rest, std::size_t size) {
  opaque(alloca(16 * (static_cast<std::size_t>(random()) % 8)));
  follows(rest, size), opaque(size);
}

[[gnu::noipa]] void follows(std::size_t rest, std::size_t size) {
  rest == 1 ? churns(size) : std::array{turn_0, turn_1, turn_2}.at(rest % 3)(rest / 3, size);
  opaque(size);
}

}  // namespace subject

using namespace subject;

namespace {

void leak_many(int count, std::size_t size) {
  for (int i = 0; i < count; ++i) leaks(size);
}

void in_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

HELPER(known_sites) {
  void* const peak = holds_the_peak<Words>(48 * MiB);
  fill(peak, 48 * MiB);
  usleep(15'000);
  free(peak);
  leak_many(arguments().empty() ? 3 : std::stoi(arguments()[0]), 2 * MiB + 1);
  for (int i = 0; i < 5000; ++i) churns(1001);
}

HELPER(whole_family) {
  void* block = opaque(calloc(1, 1001));
  for (const std::size_t size : {1002UL, 70'003UL, 3 * MiB, 9 * MiB, 1004UL}) block = opaque(realloc(block, size));
  CHECK(realloc(block, opaque(SIZE_MAX / 2)) == nullptr);
  opaque(memalign(4096, 1005));
  free(allocate(HUGEFIRST_HOST, 1006, HUGEFIRST_NORMAL_ONLY_P2P));
}

HELPER(many_sizes) {
  std::vector<void*> blocks;
  for (const auto& [count, size] : {std::pair(400'000, 100), {20'000, 2000}, {400, 100'000}}) {
    for (int i = 0; i < count; ++i) blocks.push_back(realloc(opaque(malloc(24)), static_cast<std::size_t>(size)));
  }
  for (void* const block : blocks) free(block);
}

// Blocks pass between threads through a few slots, so each address is soon used by all of them.
HELPER(addresses_change_hands) {
  static std::array<std::atomic<void*>, 8> slots;
  in_threads(4, [](int thread) {
    for (std::size_t i = 0; i < 40'000; ++i) {
      void* block = slots[i % slots.size()].exchange(nullptr);
      const std::size_t size = i % 500 == 0 ? 2 * MiB + 1 : 1001 + 2000 * (i % 3);
      if (i % 2 == static_cast<std::size_t>(thread % 2)) free(std::exchange(block, nullptr));
      free(slots[i % slots.size()].exchange(realloc(block, size)));
    }
  });
  for (auto& slot : slots) free(slot);
}

HELPER(threads_come_and_go) {
  for (int round = 0; round < 200; ++round) in_threads(2, [](int) { leaks(1001); });
}

HELPER(ends_suddenly) {
  const std::string& how = arguments()[0];
  in_threads(2, [](int) { leak_many(60'000, 101); });
  leaks(1001);
  if (how == "_exit") _exit(0);
  if (how == "abort") abort();
  if (how == "crash") *opaque<volatile char*>(nullptr) = 1;
  if (how == "exec") execlp("true", "true", nullptr);
  raise(SIGKILL);
}

HELPER(is_killed_at_work) {
  std::thread([] {
    usleep(static_cast<useconds_t>(std::stoi(arguments()[0])));
    raise(SIGKILL);
  }).detach();
  in_threads(3, [](int) {
    while (true) churns(1001);
  });
}

HELPER(exits_while_threads_work) {
  for (int i = 0; i < 3; ++i) {
    std::thread([] {
      while (true) churns(1001);
    }).detach();
  }
  usleep(30'000);
}

HELPER(has_children) {
  leaks(1001);
  CHECK_EQ(in_child([] { leaks(1002); }), 0);
  // No fork handler runs for this one.
  const auto raw = raw_fork();
  // The mapping would take the place of anything that the child does not inherit.
  if (raw == 0)
    _exit(mmap(nullptr, 4 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED || leaks(1003) == nullptr
              ? 1
              : 0);
  const pid_t sharing = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (sharing == 0) _exit(0);
  std::array<char*, 2> words = {const_cast<char*>("true"), nullptr};
  pid_t spawned = 0;
  CHECK_EQ(posix_spawnp(&spawned, "true", nullptr, nullptr, words.data(), environ), 0);
  for (int status = 0; wait(&status) > 0;) CHECK_EQ(status, 0);
  leaks(1004);
}

HELPER(takes_over_the_descriptors) {
  for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
  CHECK_EQ(chdir("/"), 0);
  const std::size_t before = descriptor_count();
  const int own = open(arguments()[0].c_str(), O_RDWR | O_CREAT, 0600);
  CHECK_EQ(own, 3);
  leak_many(200'000, 101);
  CHECK_EQ(descriptor_count(), before + 1);
  CHECK_EQ(lseek(own, 0, SEEK_END), 0);
}

HELPER(fills_the_disk) {
  const rlimit limit{100 * KiB, 100 * KiB};
  CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  errno = EDOM;
  leak_many(300'000, 101);
  CHECK_EQ(errno, EDOM);
}

HELPER(runs_out_of_memory) {
  holds_the_peak<int>(40 * MiB);
  const rlimit limit{status_bytes("VmSize") + 32 * MiB, RLIM_INFINITY};
  if (option("HOST_LIMIT").empty()) CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
  while (leaks(std::stoul(arguments()[0])) != nullptr) {
  }
  _exit(0);
}

HELPER(loads_modules_in_one_place) {
  std::vector<ElfW(Addr)> places;
  for (const std::string& path : arguments()) {
    void* const module = dlopen(path.c_str(), RTLD_NOW);
    CHECK(module != nullptr);
    reinterpret_cast<void* (*)()>(dlsym(module, "allocate"))();
    places.push_back(static_cast<link_map*>(module)->l_addr);
    dlclose(module);
  }
  std::puts(places.front() == places.back() ? "same place" : "moved");
}

HELPER(has_odd_stacks) {
  descends(40, 1001);
  descends(1000, 1002);
  realigns_its_stack(1003);
  static std::array<char, 64 * KiB> other_stack;
  const stack_t alternate{other_stack.data(), 0, other_stack.size()};
  struct sigaction action {};
  action.sa_handler = [](int) { opaque(leaks(1004)); };
  action.sa_flags = SA_ONSTACK;
  CHECK(sigaltstack(&alternate, nullptr) == 0 && sigaction(SIGUSR1, &action, nullptr) == 0 && raise(SIGUSR1) == 0);

  void* const page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  write_trampoline(page)(1005, leaks);

  // A coroutine whose outermost frame claims to have a caller, in the guard page above its stack.
  auto* const stack = static_cast<char*>(mmap(nullptr, 128 * KiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK_EQ(mprotect(stack, 64 * KiB, PROT_READ | PROT_WRITE), 0);
  static ucontext_t home, away;
  getcontext(&away);
  away.uc_stack = {stack, 0, 64 * KiB};
  away.uc_link = &home;
  void (*const lies)() = [] {
    asm volatile(".cfi_adjust_cfa_offset 2048" ::: "memory");
    opaque(leaks(1006));
    asm volatile(".cfi_adjust_cfa_offset -2048" ::: "memory");
  };
  makecontext(&away, lies, 0);
  swapcontext(&home, &away);
}

HELPER(fills_large_buffers) {
  for (int i = 0; i < 3; ++i) {
    void* const block = leaks(32 * MiB);
    fill(block, arguments().empty() ? 32 * MiB : 1);
    free(block);
  }
}

namespace subject {

[[gnu::noipa]] char* obtains(const std::string& kind, std::size_t size) {
  constexpr int writable = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
  const int file = memfd_create("pages", 0);
  CHECK_EQ(ftruncate(file, static_cast<off_t>(size)), 0);
  void* start = nullptr;
  if (kind == "malloc") start = malloc(size);
  if (kind == "mmap") start = mmap(nullptr, size, writable, anonymous, -1, 0);
  if (kind == "mremap") start = mremap(mmap(nullptr, MiB, writable, anonymous, -1, 0), MiB, size, MREMAP_MAYMOVE);
  if (kind == "sbrk") start = sbrk(static_cast<std::intptr_t>(size));
  if (kind == "shared") start = mmap(nullptr, size, writable, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (kind == "memfd") start = mmap(nullptr, size, writable, MAP_SHARED, file, 0);
  return static_cast<char*>(opaque(start));
}

}  // namespace subject

// Half of what it gets, with no call between the last write and the end of the peak.
HELPER(fills) {
  constexpr std::size_t size = 192 * MiB;
  const std::string &kind = arguments()[0], &ending = arguments()[1];
  char* const start = obtains(kind, size);
  std::memset(start, 1, size / 2);
  if (ending == "kill") raise(SIGKILL);
  if (ending == "purge")
    madvise(start + page_size - reinterpret_cast<std::uintptr_t>(start) % page_size, size / 2, MADV_DONTNEED);
  if (ending != "release") return;
  if (kind == "malloc") return free(start);
  if (kind == "sbrk") return void(sbrk(-static_cast<std::intptr_t>(size)));
  munmap(start, size);
}

HELPER(is_killed_after_long_blocks) {
  for (int i = 0; i < 100; ++i) touched(2 * MiB);
  raise(SIGKILL);
}

HELPER(is_cancelled) {
  need_thp();
  touched(64 * MiB);
  sleep(1);
  raise(SIGTERM);
}

HELPER(fills_the_rest) {
  std::vector<char*> blocks(10'000);
  for (char*& block : blocks) block = touched(4000);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 100 != 99) free(blocks[i]);
  }
  std::memset(dlsym(dlopen(arguments()[0].c_str(), RTLD_NOW), "large_array"), 1, 64 * MiB);
  const auto uses_stack = [] { opaque(std::memset(opaque(alloca(3 * MiB)), 1, 3 * MiB)); };
  uses_stack();
  // It ends the process, since glibc drops the stack of a thread that ends.
  std::thread([&] { uses_stack(), exit(0); }).join();
}

HELPER(touches_sparsely) {
  for (char* const start : {obtains("malloc", 256 * MiB), obtains("mmap", 256 * MiB)}) {
    for (std::size_t at = 0; at < 256 * MiB; at += 2 * MiB) start[at] = 1;
  }
}

HELPER(takes_random_turns) {
  for (int i = 0; i < 20'000; ++i) {
    const std::size_t path = 81 + static_cast<std::size_t>(random()) % 81;
    follows(path, 10'000 + path);
  }
}
