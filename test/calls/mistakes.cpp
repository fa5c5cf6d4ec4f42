// A program's mistake with free or realloc stops it, with a message, as under glibc.
#include <algorithm>
#include <atomic>
#include <thread>

#include "test/calls/doors.hpp"
#include "test/calls/modes.hpp"

namespace test {
namespace {

// The mistake is made in a new program, so that its message goes to the standard error that it started with.
void check_is_stopped(const std::string& helper, const Words& words) {
  begin_step(helper.c_str());
  const Outcome outcome = run_helper(helper, own_settings(), words);
  begin_step("the scenario");
  if (outcome.status == -SIGABRT && !outcome.err.empty()) return;
  dprintf(STDERR_FILENO, "%s %s: status %d, %s\n", words[0].c_str(), words[1].c_str(), outcome.status,
          outcome.err.empty() ? "no message" : split(outcome.err, "\n")[0].c_str());
}

HELPER(free_twice) {
  const std::string& way = arguments().at(0);
  const std::size_t size = std::stoul(arguments().at(1));
  // Enough to push a small block out of any thread's cache.
  std::vector<void*> others(way != "later" ? 1 : size <= 4 * KiB ? 2000 : size <= MiB ? 8 : 2);
  // A live block on each side keeps the freed ones from going back to the kernel.
  opaque(malloc(size));
  void* const block = way == "aligned" ? aligned_alloc(256, size) : malloc(size);
  for (void*& other : others) other = malloc(size);
  opaque(malloc(size));

  if (way == "thread") {
    // The thread is made first, since that allocates and might be given the block.
    static std::atomic<int> stage;
    std::thread other([&] {
      free(opaque(malloc(size == 24 ? 500 : 24)));
      for (stage = 1; stage != 2;) usleep(100);
      free(opaque(block));
      raw_exit(0);
    });
    while (stage != 1) usleep(100);
    free(opaque(block));
    stage = 2;
    other.join();
  }
  free(opaque(block));
  if (way == "later") std::for_each(others.begin(), others.end(), free);
  free(opaque(block));
  raw_exit(0);
}

void check_double_frees(const std::string& way, const std::vector<std::size_t>& sizes) {
  for (const std::size_t size : sizes) {
    // glibc has unmapped a large block by then, and so crashes without a message.
    if (is_preloaded() || size < 128 * KiB) check_is_stopped("free_twice", {way, std::to_string(size)});
  }
}

const std::vector<std::size_t> size_of_each_heap = {24, 1000, 4096, 70 * KiB, 700 * KiB, 3 * MiB};

WATCHED_SCENARIO(double_free_stops_the_program, each_mode()) {
  check_double_frees("at once", {0, 8, 24, 100, 1000, 4096, 4097, 14 * KiB, 70 * KiB, MiB, MiB + 1, 34 * MiB});
}

WATCHED_SCENARIO(double_free_of_an_aligned_block_stops_the_program, each_heap()) {
  check_double_frees("aligned", {256, 8 * KiB, 3 * MiB});
}

WATCHED_SCENARIO(double_free_after_many_others_stops_the_program, each_heap()) {
  check_double_frees("later", size_of_each_heap);
}

WATCHED_SCENARIO(double_free_on_another_thread_stops_the_program, each_heap()) {
  // glibc overlooks a block that lies in another thread's cache.
  check_double_frees("thread", is_preloaded() ? size_of_each_heap : std::vector{4 * KiB, 70 * KiB});
}

void misuse(const std::string& call, char* pointer) {
  call == "free" ? free(opaque(pointer)) : void(opaque(realloc(opaque(pointer), 200)));
  raw_exit(0);
}

HELPER(pass_an_unaligned_pointer) {
  const Words place = split(arguments().at(1), "+");
  misuse(arguments().at(0), static_cast<char*>(calloc(1, std::stoul(place.at(0)))) + std::stoul(place.at(1)));
}

WATCHED_SCENARIO(unaligned_pointer_stops_the_program, each_heap()) {
  for (const char* const place : {"24+1", "100+8", "3000+4", "70000+8", "700000+1", "3000000+8"}) {
    for (const char* const call : {"free", "realloc"}) check_is_stopped("pass_an_unaligned_pointer", {call, place});
  }
}

HELPER(pass_an_address_outside_the_heap) {
  alignas(16) static char in_data[4 * MiB];
  alignas(16) char on_stack[256] = {};
  const std::string& place = arguments().at(1);
  // A large block starts on such a boundary, so that pointer takes another way through free.
  char* const boundary = in_data + 16 + -reinterpret_cast<std::uintptr_t>(in_data + 16) % (2 * MiB);
  misuse(arguments().at(0), place == "stack" ? on_stack + 80 : place == "static" ? in_data + 80 : boundary);
}

WATCHED_SCENARIO(static_or_stack_address_stops_the_program, each_mode()) {
  for (const char* const place : {"stack", "static", "static at 2 MiB"}) {
    for (const char* const call : {"free", "realloc"})
      check_is_stopped("pass_an_address_outside_the_heap", {call, place});
  }
}

// A check that leaves a mark in a freed block must not take what the next owner leaves there for that mark.
WATCHED_SCENARIO(block_that_was_never_written_is_freed_once, each_mode()) {
  for (const std::size_t size : {0UL, 8UL, 24UL, 1000UL, 4096UL, 70 * KiB}) {
    std::vector<void*> blocks(size <= KiB ? 600 : 30);
    for (int round = 0; round < 4; ++round) {
      for (void*& block : blocks) block = round == 2 ? aligned_alloc(64, size) : malloc(size);
      for (void*& block : blocks) block = round == 1 ? realloc(block, 2 * size + 1) : block;
      std::for_each(blocks.begin(), blocks.end(), free);
    }
  }
}

}  // namespace
}  // namespace test
