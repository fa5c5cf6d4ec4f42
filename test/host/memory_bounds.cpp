// The bounds of the default policy, on programs that mislead it. Each is run without the library too, for its measure.
#include <malloc.h>
#include <sys/wait.h>

#include <cstring>
#include <map>
#include <random>
#include <thread>

#include <sys/prctl.h>
#include <bit>
#include <csignal>
#include <latch>
#include "test/harness/cgroup.hpp"
#include "test/host/own_mappings.hpp"

using namespace test;

namespace {

using Batch = std::vector<char*>;

// From one call site, and before any of them is used.
[[gnu::noipa]] Batch take_batch(std::size_t size, std::size_t total) {
  Batch blocks(total / size);
  for (char*& block : blocks) block = static_cast<char*>(opaque(malloc(size)));
  return blocks;
}

void write_every(const Batch& blocks, std::size_t size, std::size_t stride, char value = 1) {
  for (char* const block : blocks) {
    for (std::size_t at = 0; at < size; at += stride)
      std::memset(opaque(block) + at, value, std::min(size - at, page_size));
  }
}

void free_all(const Batch& blocks) {
  for (char* const block : blocks) free(block);
}

void fill_and_free(std::size_t size, std::size_t total) {
  const Batch blocks = take_batch(size, total);
  write_every(blocks, size, page_size);
  free_all(blocks);
}

const std::map<std::string, void (*)(std::size_t)> habits = {
    {"sparse blocks stay between dense ones",
     [](std::size_t size) {
       for (int round = 0; round < 5; ++round) {
         const Batch blocks = take_batch(size, 192 * MiB);
         write_every(blocks, size, round == 2 ? MiB : page_size);
         if (round != 2) free_all(blocks);
       }
     }},
    {"blocks that are two thirds used follow dense ones",
     [](std::size_t size) {
       for (std::size_t done = 0; done < 384 * MiB; done += size)
         write_every(take_batch(size, size), done < 64 * MiB ? size : size / 3 * 2, page_size);
     }},
    {"zeros and sparse blocks take turns",
     [](std::size_t size) {
       for (std::size_t done = 0; done < 512 * MiB; done += size)
         write_every(take_batch(size, size), size, done / (48 * MiB) % 2 == 0 ? page_size : MiB, 0);
     }},
    {"an old reservation is filled after a burst",
     [](std::size_t size) {
       char* const reserved = static_cast<char*>(calloc(192, MiB));
       for (int round = 0; round < 2; ++round) fill_and_free(size, 192 * MiB);
       write_slowly(reserved, 192 * MiB);
     }},
    {"aligned blocks leave gaps",
     [](std::size_t size) {
       for (std::size_t i = 0; i < 4000; ++i)
         opaque(std::memset(aligned_alloc(std::bit_floor(std::min(size, 256 * KiB)), 8 * KiB), 1, 8 * KiB));
     }},
    {"threads churn", [](std::size_t size) {
       std::vector<std::jthread> threads;
       for (std::size_t i = 0; i < 4; ++i) {
         std::latch is_done(1);
         threads
             .emplace_back([&] {
               for (int round = 0; round < 3; ++round) fill_and_free(size, std::max(size, 48 * MiB));
               is_done.count_down();
               pause();
             })
             .detach();
         is_done.wait();
       }
     }}};

constexpr std::array misleading_sizes = {100 * KiB, 3 * MiB + 5000, 12 * MiB, 48 * MiB};

std::size_t peak_of(const std::string& habit, std::size_t size, const std::string& settings) {
  const Outcome outcome = run_helper("shows_a_habit", settings, {habit, std::to_string(size)});
  CHECK_EQ(outcome.err + show(outcome.status), "0");
  return std::stoul(outcome.out);
}

void check_peaks(const std::string& habit) {
  for (const std::size_t size : misleading_sizes) {
    const std::size_t glibcs = peak_of(habit, size, "bare"), ours = peak_of(habit, size, "");
    if (ours > glibcs + glibcs / 10 + 32 * MiB)
      fail(__FILE__, __LINE__,
           show(size) + " bytes: " + show(ours / MiB) + " MiB, and under glibc " + show(glibcs / MiB));
  }
}

// Workers that take turns at a burst, while one of them is misled. Returns their exit status.
int run_job(const Cgroup& cgroup, const std::string& settings) {
  return in_child([&] {
    cgroup.enter();
    CHECK_EQ(run_helper("works_in_turns", settings).status, 0);
  });
}

}  // namespace

HELPER(shows_a_habit) {
  habits.at(arguments().at(0))(std::stoul(arguments().at(1)));
  std::printf("%zu", status_bytes("VmHWM"));
}

SCENARIO(the_peak_holds_when_sparse_blocks_stay_between_dense_ones, {"bare"}) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage/shrink_underused"))
    skip("before Linux 6.12 an unused part of a huge page cannot be taken back");
  check_peaks("sparse blocks stay between dense ones");
}
SCENARIO(the_peak_holds_for_blocks_that_are_partly_used, {"bare"}) {
  check_peaks("blocks that are two thirds used follow dense ones");
}
SCENARIO(the_peak_holds_when_zeros_and_sparse_blocks_take_turns, {"bare"}) {
  check_peaks("zeros and sparse blocks take turns");
}
SCENARIO(the_peak_holds_when_the_program_grows_without_a_call, {"bare"}) {
  check_peaks("an old reservation is filled after a burst");
}
SCENARIO(the_peak_holds_for_the_gaps_between_aligned_blocks, {"bare"}) { check_peaks("aligned blocks leave gaps"); }
SCENARIO(the_peak_holds_for_threads_that_take_turns, {"bare"}) { check_peaks("threads churn"); }

HELPER(works_in_turns) {
  for (std::size_t worker = 0; worker < 8; ++worker) {
    std::array<int, 2> ends{};
    CHECK_EQ(pipe(ends.data()), 0);
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      const std::size_t size = misleading_sizes.at(worker % misleading_sizes.size());
      for (int round = 0; round < 3; ++round) {
        const Batch blocks = take_batch(size, 192 * MiB);
        write_every(blocks, size, round == 1 ? MiB : page_size);
        if (round != 1) free_all(blocks);
      }
      CHECK_EQ(write(ends[1], "x", 1), 1);
      pause();
    }
    close(ends[1]);
    char done = 0;
    CHECK_EQ(read(ends[0], &done, 1), 1);
  }
  CHECK_EQ(waitpid(-1, nullptr, WNOHANG), 0);
}

SCENARIO(a_job_that_fits_its_cgroup_under_glibc_fits_under_us, {"bare"}) {
  const Cgroup cgroup(Cgroup::Version::any);
  cgroup.limit_memory(8 * GiB);
  CHECK_EQ(run_job(cgroup, "bare"), 0);
  const std::size_t needed = cgroup.peak_bytes();
  cgroup.limit_memory(needed + needed / 20 + 32 * MiB);
  const int status = run_job(cgroup, "");
  while (!read_file(cgroup.path() + "/cgroup.procs").empty()) usleep(1000);
  CHECK_EQ(status, 0);
}
