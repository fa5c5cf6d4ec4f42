// What ordinary programs do with their threads, stacks, signals and environment.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <atomic>
#include <cfenv>
#include <climits>
#include <csignal>
#include <cstring>
#include <latch>
#include <thread>

#include "test/harness/features.hpp"
#include "test/harness/kernel.hpp"
#include "test/harness/machine_code.hpp"

using namespace test;

namespace {

void allocate_and_grow() {
  allocate_every_kind();
  free(realloc(touched(7 * MiB), 9 * MiB));
}

[[gnu::noinline]] void start_programs() {
  std::array<char*, 2> words = {const_cast<char*>("true"), nullptr};
  pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) _exit(execv("/bin/true", words.data()));
  CHECK_EQ(posix_spawn(&child, "/bin/true", nullptr, nullptr, words.data(), environ), 0);
  for (int status = 0; wait(&status) > 0;) CHECK_EQ(status, 0);
}

// With a page below it that catches an overflow.
char* guarded_stack(std::size_t size) {
  auto* const start = static_cast<char*>(mmap(nullptr, size + 64 * KiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK_EQ(mprotect(start + 64 * KiB, size, PROT_READ | PROT_WRITE), 0);
  return start + 64 * KiB;
}

}  // namespace

SCENARIO(the_smallest_thread_stack_is_enough, each_feature()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK_EQ(pthread_attr_setstacksize(&attributes, static_cast<std::size_t>(PTHREAD_STACK_MIN)), 0);
  pthread_t thread{};
  CHECK_EQ(pthread_create(
               &thread, &attributes,
               [](void*) -> void* {
                 allocate_and_grow();
                 for (int i = 0; i < 50'000; ++i) free(opaque(malloc(100)));
                 return nullptr;
               },
               nullptr),
           0);
  CHECK_EQ(pthread_join(thread, nullptr), 0);
}

SCENARIO(coroutines_allocate_on_stacks_that_come_and_go, each_feature()) {
  for (std::size_t size = 16 * KiB; size < 4 * MiB; size *= 2) {
    ucontext_t outer{}, inner{};
    getcontext(&inner);
    inner.uc_stack = {guarded_stack(size), 0, size};
    inner.uc_link = &outer;
    makecontext(&inner, allocate_and_grow, 0);
    CHECK_EQ(swapcontext(&outer, &inner), 0);
    munmap(inner.uc_stack.ss_sp, size);
  }
}

SCENARIO(generated_code_runs_in_a_block_and_allocates, each_feature()) {
  void* const page = valloc(4 * MiB);
  const Trampoline call = write_trampoline(page);
  CHECK_EQ(mprotect(page, page_size, PROT_READ | PROT_EXEC), 0);
  for (const std::size_t size : {100UL, 8 * MiB}) {
    free(std::memset(call(size, malloc), 1, size));
  }
}

SCENARIO(malloc_is_no_cancellation_point, each_feature()) {
  static std::atomic<bool> has_finished;
  pthread_t thread{};
  pthread_create(
      &thread, nullptr,
      [](void*) -> void* {
        pthread_cancel(pthread_self());
        allocate_and_grow();
        for (int i = 0; i < 50'000; ++i) free(opaque(malloc(100)));
        malloc_trim(0);
        has_finished = true;
        pthread_testcancel();
        return nullptr;
      },
      nullptr);
  void* result = nullptr;
  pthread_join(thread, &result);
  CHECK(has_finished && result == PTHREAD_CANCELED);
}

SCENARIO(a_storm_of_signals_changes_nothing, each_feature()) {
  static std::atomic<int> signals;
  struct sigaction action {};
  action.sa_handler = [](int) { ++signals; };
  sigaction(SIGALRM, &action, nullptr);
  sigset_t before{}, after{};
  sigprocmask(SIG_BLOCK, nullptr, &before);
  const itimerval often{{0, 100}, {0, 100}};
  setitimer(ITIMER_REAL, &often, nullptr);
  while (signals < 500) {
    errno = EDOM;
    allocate_and_grow();
    CHECK_EQ(errno, EDOM);
  }
  sigprocmask(SIG_BLOCK, nullptr, &after);
  CHECK_EQ(std::memcmp(&before, &after, 8), 0);
}

SCENARIO(floating_point_traps_and_flags_are_the_programs, each_feature()) {
  feclearexcept(FE_ALL_EXCEPT);
  feenableexcept(FE_ALL_EXCEPT);
  allocate_and_grow();
  for (int i = 0; i < 200'000; ++i) free(opaque(malloc(static_cast<std::size_t>(i))));
  CHECK_EQ(fetestexcept(FE_ALL_EXCEPT), 0);
}

SCENARIO(the_environment_may_be_wiped_and_the_break_moved, each_feature()) {
  for (char** entry = environ; *entry != nullptr; ++entry) std::memset(*entry, 'x', std::strlen(*entry));
  clearenv();
  void* const own = sbrk(MiB);
  fill(own, MiB);
  allocate_and_grow();
  CHECK_EQ(in_child(allocate_and_grow), 0);
  CHECK(is_filled(own, MiB));
}

SCENARIO(libraries_come_and_go_beside_exceptions_and_allocation, each_feature()) {
  std::atomic<bool> is_done = false;
  std::jthread unwinding([&] {
    for (; !is_done; usleep(20)) {
      try {
        throw std::runtime_error(std::string(100, 'x'));
      } catch (const std::exception&) {
        dl_iterate_phdr([](dl_phdr_info*, std::size_t, void*) { return allocate_every_kind(), 1; }, nullptr);
      }
    }
  });
  for (int round = 0; round < 200; ++round) {
    void* const library =
        dlopen(built(round % 2 == 0 ? "test/thread_local_plugin.so" : "test/deep_plugin.so").c_str(), RTLD_NOW);
    if (auto* const count_calls = reinterpret_cast<int (*)()>(dlsym(library, "count_calls"))) {
      std::thread([&] {
        CHECK_EQ(count_calls(), 1);
        CHECK_EQ(count_calls(), 2);
      }).join();
    } else {
      free(reinterpret_cast<void* (*)(std::size_t)>(dlsym(library, "deep_allocate"))(2 * MiB));
    }
    CHECK_EQ(dlclose(library), 0);
  }
  is_done = true;
}

SCENARIO(every_kind_of_child_beside_allocating_threads, each_feature()) {
  std::atomic<bool> is_done = false;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&] {
      for (; !is_done; usleep(200)) allocate_every_kind();
    });
  }
  pthread_atfork(allocate_every_kind, allocate_every_kind, allocate_every_kind);
  const int rounds = option("HOOKS").empty() ? 50 : 1000;
  for (int i = 0; i < rounds; ++i) CHECK_EQ(in_child(allocate_every_kind), 0);
  for (int i = 0; i < 20; ++i) start_programs();
  is_done = true;
}

SCENARIO(a_mostly_freed_heap_is_given_back_and_used_again, {"POLICY=huge_first", "POLICY=auto"}) {
  std::vector<char*> blocks(2 * GiB / (4 * KiB));
  for (char*& block : blocks) *(block = static_cast<char*>(malloc(4 * KiB))) = 1;
  const std::size_t peak = status_bytes("VmRSS");
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (i % 129 != 0) free(blocks[i]);
  }
  touched(256 * MiB);
  CHECK_LE(status_bytes("VmHWM"), peak + 16 * MiB);
  malloc_trim(0);
  CHECK_LE(status_bytes("VmRSS"), (256 + 160) * MiB);
  CHECK_LE(mapping_count(), 300);
}

SCENARIO(idle_threads_hold_little,
         {"POLICY=huge_first", "POLICY=auto", "POLICY=huge_only", "TRACE=@", "system:thp=always & POLICY=auto"}) {
  constexpr std::size_t count = 500;
  std::latch all_idle(count + 1), may_end(1);
  const std::size_t before = status_bytes("RssAnon");
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < count; ++i) {
    threads.emplace_back([&] {
      for (std::size_t size = 16; size < 64 * KiB; size *= 2) free(touched(size));
      all_idle.count_down();
      may_end.wait();
    });
  }
  all_idle.arrive_and_wait();
  const std::size_t held = status_bytes("RssAnon") - before;
  may_end.count_down();
  CHECK_LE(held, count * (option("POLICY") == "huge_only" ? 512 : 192) * KiB);
}
