// Start-up, fork, threads, dlsym and exit.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "os/libc.hpp"
#include "test/harness/api.hpp"
#include "test/harness/kernel.hpp"

using namespace test;

SCENARIO(blocks_and_fork_handlers_from_before_main, {"bare"}) {
  const std::string program = built("test/early_program");
  for (const std::string& settings : each_policy() + ("HOOKS=" + built("test/guard_bytes.so"))) {
    CHECK_EQ(run({program}, settings).out, "ab handlers 2 2 offset 0\n");
  }
  // Only a P2P policy puts this block on a page, so the options were read before libc had an environment.
  if (page_size == 4 * KiB)
    CHECK_EQ(run({program, "preinit"}, "POLICY=huge_first_p2p").out, "ab handlers 2 2 offset 0\n");
}

SCENARIO(beside_another_preload_in_both_orders, {"bare"}) {
  const std::string ours = built("lib/libhugefirst.so"), other = built("test/wrapping_preload.so");
  for (const std::string& preload : {ours + ':' + other, other + ':' + ours}) {
    for (const std::string& settings : each_policy("+LD_PRELOAD=" + preload)) {
      const Outcome outcome = run({built("test/early_program")}, settings);
      CHECK_EQ(outcome.out + outcome.err, "ab handlers 2 2 offset 0\n");
    }
  }
}

SCENARIO(growth_beside_a_hook_that_loses_mremaps_target, {"bare"}) {
  const std::string ours = built("lib/libhugefirst.so"), other = built("test/short_mremap.so");
  for (const std::string& preload : {ours + ':' + other, other + ':' + ours}) {
    for (const std::string& settings : each_policy("+LD_PRELOAD=" + preload))
      CHECK_EQ(run({built("test/leaky")}, settings).out, "kept\n");
  }
}

SCENARIO(a_signal_handler_may_fork_inside_malloc,
         {"POLICY=huge_first", "POLICY=auto", "STATS=/dev/null", "TRACE=@", "bare"}) {
  static volatile sig_atomic_t forks = 0;
  static constexpr auto arm = [] {
    const itimerval soon{.it_interval = {}, .it_value = {0, 200 + forks % 97}};
    setitimer(ITIMER_PROF, &soon, nullptr);
  };
  signal(SIGPROF, [](int) {
    const pid_t child = fork();
    if (child <= 0) syscall(SYS_exit_group, child);
    waitpid(child, nullptr, 0);
    forks = forks + 1;
    arm();
  });
  arm();
  // Enough small ones to overflow the thread's cache.
  for (const auto& [size, count] : {std::pair(500UL, 4096), {50 * KiB, 64}, {3 * MiB, 4}, {40 * MiB, 2}}) {
    std::vector<void*> blocks(static_cast<std::size_t>(count));
    for (const int last = forks + 50; forks < last;) {
      for (void*& block : blocks) CHECK((block = opaque(malloc(size))) != nullptr);
      for (void* const block : blocks) free(block);
    }
  }
  signal(SIGPROF, SIG_IGN);
}

SCENARIO(forks_beside_allocating_threads,
         {"POLICY=huge_first", "POLICY=huge_only", "POLICY=off", "POLICY=auto", "HOST_LIMIT=4G & THRESHOLD=1K",
          "HOOKS=" + built("test/guard_bytes.so") + " & STATS=/dev/null"}) {
  std::atomic<bool> is_done = false;
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (; !is_done; usleep(50)) allocate_every_kind();
    });
  }
  for (int i = 0; i < 200; ++i) {
    CHECK_EQ(in_child(allocate_every_kind), 0);
  }
  is_done = true;
  for (std::thread& thread : threads) thread.join();
}

SCENARIO(a_child_has_its_own_copy, each_policy()) {
  void* const block = malloc(5 * MiB);
  fill(block, 5 * MiB);
  CHECK_EQ(in_child([&] {
             void* const grown = realloc(block, 50 * MiB);
             CHECK(is_filled(grown, 5 * MiB));
             fill(grown, 50 * MiB, 2);
             free(opaque(grown));
           }),
           0);
  CHECK(is_filled(block, 5 * MiB));
}

SCENARIO(allocation_while_threads_and_the_process_end, each_policy() + "STATS=/dev/null" +
                                                           ("HOOKS=" + built("test/watcher.so")) +
                                                           ("HOOKS=" + built("test/sdk_form.so"))) {
  struct Late {
    ~Late() {
      free(early);
      allocate_every_kind();
    }
    void* early = malloc(100);
  };
  static const Late at_exit;
  static pthread_key_t key;
  // Sets itself again, so it runs in every round of destructors.
  pthread_key_create(&key, [](void* block) {
    free(block);
    pthread_setspecific(key, malloc(50));
  });
  const auto work = [] {
    thread_local const Late at_thread_exit;
    pthread_setspecific(key, opaque(malloc(50)));
  };
  for (int i = 0; i < 200; ++i) std::thread(work).join();
  work();
  if (option("HOOKS").empty()) {
    std::thread([] {
      while (true) allocate_every_kind();
    }).detach();
  }
}

SCENARIO(the_library_adds_no_thread_or_descriptor,
         each_policy() + "bare" + "POLICY=huge_first & RULES=caller=nobody policy=huge_only") {
  allocate_every_kind();
  delete[] opaque(new char[3 * MiB]);
  // Only auto has a thread, here to give the freed blocks back.
  CHECK_LE(thread_count(), option("POLICY") == "auto" ? 2 : 1);
  CHECK_EQ(std::to_string(descriptor_count()), run_helper("count_descriptors", "bare").out);
}

HELPER(count_descriptors) { std::printf("%zu", descriptor_count()); }

SCENARIO(a_double_free_stops_the_program, {"POLICY=huge_first", "POLICY=auto", "STATS=/dev/null"}) {
  for (const std::size_t size : {5 * KiB, 300 * KiB, 4 * MiB, 64 * MiB}) {
    for (const bool is_by_realloc : {false, true}) {
      const auto free_twice = [&] {
        prctl(PR_SET_DUMPABLE, 0);
        void* const block = opaque(malloc(size));
        free(opaque(block));
        free(is_by_realloc ? realloc(opaque(block), size) : opaque(block));
      };
      CHECK_HAS(standard_error_of([&] { CHECK_EQ(in_child(free_twice), -SIGABRT); }), "a double free");
    }
  }
}

SCENARIO(a_thread_that_only_frees_gets_a_cache, {""}) {
  std::vector<void*> blocks(20'000);
  for (int round = 0; round < 20; ++round) {
    for (void*& block : blocks) block = malloc(100);
    std::thread([&] {
      for (void* const block : blocks) free(block);
      // Without a cache it would have gone back to its arena, and another would come first.
      void* const next = opaque(malloc(100));
      CHECK(next == blocks.back());
      free(next);
    }).join();
  }
  // The caches went with their threads.
  const std::size_t used = mallinfo2().uordblks;
  for (int round = 0; round < 20; ++round) {
    for (void*& block : blocks) block = malloc(100);
    std::thread([&] { std::ranges::for_each(blocks, free); }).join();
  }
  CHECK_LE(mallinfo2().uordblks, used + 64 * KiB);
}

SCENARIO(our_heap_is_not_started_where_the_host_is_left_alone, {"POLICY=off", "bare"}) {
  free(touched(100));
  // Our heaps are advised against huge pages. So is one page of our own tables.
  CHECK_LE(split(read_file("/proc/self/smaps"), " nh ").size(), 2);
}

SCENARIO(dlsym_answers_as_it_would_to_the_caller, {"", "bare"}) {
  void* const plugin = dlopen(built("test/lookup_plugin.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto find_default = reinterpret_cast<void* (*)(const char*)>(dlsym(plugin, "find_default"));
  const auto find_next = reinterpret_cast<void* (*)(const char*)>(dlsym(plugin, "find_next"));
  CHECK(find_default("only_in_this_plugin") == dlsym(plugin, "only_in_this_plugin"));
  CHECK(dlsym(RTLD_DEFAULT, "only_in_this_plugin") == nullptr);
  CHECK_HAS(dlerror(), "only_in_this_plugin");
  CHECK(dlerror() == nullptr);
  CHECK(find_next("only_in_this_plugin") == nullptr);
  // From this program, the next malloc is the first one loaded. From the library, it would be libc's.
  CHECK(dlsym(RTLD_NEXT, "malloc") == dlsym(RTLD_DEFAULT, "malloc"));
  CHECK_EQ(reinterpret_cast<int (*)()>(dlsym(plugin, "cuMemFreeHost"))(), 42);
  CHECK(dlerror() == nullptr);
  CHECK_EQ(reinterpret_cast<int (*)()>(dlsym(plugin, "cudnnFoo"))(), 43);
}

SCENARIO(with_no_driver_its_functions_stay_missing, {"", "bare"}) {
  for (void* const handle : {RTLD_DEFAULT, dlopen(nullptr, RTLD_NOW)}) {
    CHECK(dlsym(handle, "cuMemAlloc_v2") == nullptr);
    CHECK_HAS(dlerror(), "cuMemAlloc_v2");
  }
  CHECK(!contains(read_file("/proc/self/maps"), "libcuda"));
  void* address = nullptr;
  if (is_preloaded())
    CHECK_EQ(hugefirst_allocate(HUGEFIRST_DEVICE, 100, 0, HUGEFIRST_HUGE_FIRST, &address), HUGEFIRST_ERROR_NO_DRIVER);
}
