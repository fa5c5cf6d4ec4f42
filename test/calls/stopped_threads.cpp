// Stops threads at random instructions, as a collector or a profiler does, and makes every call meanwhile.
//
// The seed fixes the calls and the delays, but not the instruction that a delay leads to. So a replay may take a few
// tries, or a greater length. The length is the number of times that the threads are stopped.
#include <dlfcn.h>

#include "test/calls/interrupted_threads.hpp"
#include "test/calls/modes.hpp"

namespace test {
namespace {

bool just_wait(Dice&) { return false; }

// The stopped threads stay stopped in the child for good.
[[noreturn]] void make_calls_and_exit(unsigned long seed) {
  Dice dice(seed);
  for (int i = 0; i < 5; ++i) make_a_free_call(dice);
  _exit(0);
}

[[gnu::noinline]] pid_t vfork_and_map() {
  const pid_t child = vfork();  // NOLINT(clang-analyzer-security.insecureAPI.vfork)
  if (child == 0) _exit(munmap(by_libc.map(nullptr, 4 * MiB), 4 * MiB));
  return child;
}

// glibc's fork waits for a thread that is inside malloc. _Fork, which came with glibc 2.34, does not.
void fork_in_some_way(Dice& dice, Work work, pid_t (*fork_without_handlers)()) {
  const std::size_t way = dice.below(work.allocates ? 3 : 5);
  begin_step(way == 0 ? "vfork" : way == 1 ? "a raw fork" : way == 2 ? "_Fork" : "fork");
  const unsigned long seed = dice.below(1000);
  const pid_t child = way == 0 ? vfork_and_map() : way == 1 ? raw_fork() : way == 2 ? fork_without_handlers() : fork();
  if (child == 0) {
    begin_step("a child's calls");
    if (way > 2) use_the_heaps();
    make_calls_and_exit(seed);
  }
  // The texts are short enough not to be allocated.
  if (ending_of(child) != "exit 0") fail_step("the child has failed");
}

// This thread does all that under glibc would not wait for what the others do.
void call_beside_stopped_threads(const Seeded& run, Work work) {
  auto* const found = reinterpret_cast<pid_t (*)()>(dlsym(RTLD_DEFAULT, "_Fork"));
  Dice dice(run.seed);
  InterruptedThreads threads(run.seed, work, just_wait);
  for (unsigned long round = 0; round < run.length; ++round) {
    threads.run_until_stopped();
    for (const Call& call : every_call()) {
      if (call.needs == Needs::loader && work.looks_up) continue;
      // The library may act more simply once everything has been locked, which would hide its other faults.
      if (call.needs == Needs::idle_threads && round < run.length / 8 * 7) continue;
      if (dice.one_in(call.needs == Needs::nothing ? 2 : 6)) make_watched(call, dice.among(doors));
    }
    if (!work.allocates) {
      begin_step("malloc");
      free(touch(static_cast<char*>(malloc(dice.size(8, 4 * MiB))), 1));
    }
    if (dice.one_in(16)) fork_in_some_way(dice, work, found != nullptr ? found : raw_fork);
  }
}

// A handler may make a bare system call whatever it has interrupted, malloc included.
void call_in_handlers(const Seeded& run) {
  InterruptedThreads threads(run.seed, {.allocates = true, .looks_up = true}, [](Dice& dice) {
    for (int i = 0; i < 3; ++i) make_a_free_call(dice);
    return false;
  });
  for (unsigned long round = 0; round < run.length; ++round) threads.run_until_stopped();
}

// A timeout's handler may jump out of a bare system call. Each jump may leak a mapping, and the kernel allows some
// 65,000 of those, so the length should stay below 10,000.
void jump_out_of_calls(const Seeded& run) {
  const HalfFilled mapping;
  {
    // The thread that jumped must be as good as new too.
    const Work work{.finally = [] { HalfFilled().check_that_it_grows(); }};
    InterruptedThreads threads(run.seed, work, [](Dice&) { return true; });
    for (unsigned long round = 0; round < run.length; ++round) threads.run_until_stopped();
  }
  begin_step("the calls after the jumps");
  mapping.check_that_it_grows();
  use_the_heaps();
  for (const Call& call : every_call()) make_watched(call, by_libc);
  begin_step("fork after the jumps");
  if (ending_of(use_the_heaps) != "exit 0") fail_step("the child has failed");
}

#define QUICK_AND_LONG(name, quick_length, long_length, ...)                       \
  WATCHED_SCENARIO(name, each_mode()) { (__VA_ARGS__)({#name, 1, quick_length}); } \
  WATCHED_SCENARIO(name##_at_length, each_mode()) { (__VA_ARGS__)({#name "_at_length", 2, long_length}); }

QUICK_AND_LONG(calls_pass_threads_stopped_in_malloc, 300, 4000,
               [](const Seeded& run) { call_beside_stopped_threads(run, {.allocates = true}); })

QUICK_AND_LONG(malloc_and_fork_pass_threads_stopped_in_calls, 150, 3000,
               [](const Seeded& run) { call_beside_stopped_threads(run, {.looks_up = true}); })

QUICK_AND_LONG(signal_handler_may_make_calls, 200, 4000, call_in_handlers)
QUICK_AND_LONG(signal_handler_may_jump_out_of_calls, 150, 3000, jump_out_of_calls)

}  // namespace
}  // namespace test
