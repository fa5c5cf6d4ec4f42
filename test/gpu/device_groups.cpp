// DEVICE_GROUP: one limit for several processes.
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <csignal>
#include <deque>
#include <optional>
#include <random>

#include "os/libc.hpp"
#include "test/gpu/gpu.hpp"

using namespace test;

extern "C" [[gnu::weak]] int nvmlDeviceGetMemoryInfo(void* device, void* memory);

namespace {

std::string in_group(const std::string& more = "DEVICE_LIMIT=100M") {
  return "DEVICE_GROUP=test " + std::to_string(getpid()) + " & DEVICE_CACHE=100M & " + more;
}

// Another process, which has done its work once this is made, and is killed when this ends.
class Member {
 public:
  Member(const std::string& settings, const Words& words) : process_(command_for(words), settings) {
    process_.wait_for_output("ready");
  }
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    kill(process_.pid(), SIGKILL);
    process_.finish();
  }

  Process& process() { return process_; }

 private:
  static Words command_for(Words words) {
    words.insert(words.begin(), {std::filesystem::read_symlink("/proc/self/exe"), "--body"});
    return words;
  }

  Process process_;
};

void stay() {
  std::puts("ready");
  std::fflush(stdout);
  pause();
}

std::size_t mebibytes(std::size_t argument) { return std::stoul(arguments().at(argument)) * MiB; }

// What a new member sees to be free, and whether it gets this much.
std::string try_to_take(std::size_t mib, const std::string& settings = in_group(), int ordinal = 0) {
  return run_helper("takes", settings, {show(mib), show(ordinal)}).out;
}

}  // namespace

HELPER(takes) {
  use_device(std::stoi(arguments().at(1)));
  const std::size_t free = free_bytes();
  CUdeviceptr address = 0;
  std::printf("%zu %s", free / MiB, cuMemAlloc(&address, mebibytes(0)) == CUDA_SUCCESS ? "granted" : "refused");
}

HELPER(holds_and_caches) {
  use_device();
  device_block(mebibytes(0));
  if (mebibytes(1) != 0) CU(cuMemFree(device_block(mebibytes(1))));
  // Neither may cost it its seat, or keep that beyond its life.
  syscall(SYS_close_range, 3, ~0U, 0);
  if (fork() == 0) _exit(static_cast<int>(sleep(3)));
  stay();
}

SCENARIO(a_group_has_one_limit_on_each_gpu_and_a_killed_member_gives_its_share_back, {"bare"}) {
  need_test_driver();
  {
    const Member member(in_group(), {"holds_and_caches", "60", "0"});
    CHECK_EQ(try_to_take(40), "40 granted");
    const Outcome refused = run_helper("takes", in_group(), {"42", "0"});
    CHECK_EQ(refused.out, "40 refused");
    CHECK_HAS(refused.err, "60 MiB of 100 MiB are in use by the 2 processes of the group test ");
    CHECK_EQ(try_to_take(100, in_group(), 1), "100 granted");
    CHECK_EQ(try_to_take(100, in_group("DEVICE_LIMIT=100M & +CUDA_VISIBLE_DEVICES=1,0"), 1), "40 refused");
    CHECK_EQ(try_to_take(100, "DEVICE_GROUP=.. & DEVICE_LIMIT=100M"), "100 granted");
    if (std::filesystem::exists(built("bin/hugefirst")))
      CHECK_HAS(run({built("bin/hugefirst"), "top", "--once"}, "bare").out, "60 MiB  100 MiB");
    CHECK_HAS(run_helper("takes", in_group("DEVICE_LIMIT=100M & STATS=1"), {"2", "0"}).err, "with the group test ");
  }
  CHECK_EQ(try_to_take(100), "100 granted");
}

SCENARIO(an_idle_members_cache_gives_way, {"bare"}) {
  use_device();
  const Member member(in_group(), {"holds_and_caches", "10", "80"});
  CHECK_EQ(try_to_take(92), "90 refused");
  CHECK_EQ(try_to_take(90), "90 granted");
}

// Its stream waits for this thread, so its cache cannot go. Its own calls must not wait for that.
HELPER(caches_a_little_and_is_busy) {
  use_device();
  CU(cuMemFree(device_block(2 * MiB)));
  CUstream stream = new_stream();
  CU(cuLaunchHostFunc(
      new_stream(), [](void*) { pause(); }, nullptr));
  std::puts("ready");
  std::fflush(stdout);
  while (fake_cuda_calls("cuMemFree_v2") == 0) usleep(1000);
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  std::puts("captures");
  stay();
}

SCENARIO(a_member_that_cannot_give_way_holds_up_only_those_who_need_its_cache, {"bare"}) {
  need_test_driver();
  Member busy(in_group(), {"caches_a_little_and_is_busy"});
  const Member idle(in_group(), {"holds_and_caches", "2", "60"});
  CHECK_EQ(try_to_take(70), "98 granted");
  busy.process().wait_for_output("captures");
  CHECK_HAS(run_helper("takes", in_group(), {"98", "0"}).err, "has not given up 2 MiB");
}

SCENARIO(members_that_disagree_are_told_and_the_smallest_limit_holds, {"bare"}) {
  use_device();
  std::optional<Member> member(std::in_place, in_group(), Words{"holds_and_caches", "60", "0"});
  const Outcome generous = run_helper("takes", in_group("DEVICE_LIMIT=1G"), {"50", "0"});
  CHECK_EQ(generous.out, "40 refused");
  CHECK_HAS(generous.err, "disagree about HUGEFIRST_DEVICE_LIMIT on GPU 0, from 100 MiB to 1 GiB");
  CHECK_EQ(try_to_take(50, in_group("DEVICE_LIMIT=none")), "40 refused");
  CHECK_EQ(try_to_take(20, in_group("DEVICE_LIMIT=70M")), "10 refused");
  CHECK_EQ(try_to_take(40), "40 granted");
  const Member newcomer(in_group("DEVICE_LIMIT=none"), {"holds_and_caches", "2", "0"});
  member.reset();
  CHECK_EQ(try_to_take(100, in_group("DEVICE_LIMIT=none")), "98 refused");
  CHECK_HAS(run_helper("takes", "DEVICE_GROUP=../x", {"2", "0"}).err, "expected a name");
}

// Counts its blocks in a file that all share, from after each allocation until before its free.
HELPER(races) {
  use_device();
  std::FILE* const file = std::fopen(arguments().at(0).c_str(), "r+");
  auto* const counts = static_cast<std::atomic<int>*>(mmap(nullptr, 8, PROT_WRITE, MAP_SHARED, fileno(file), 0));
  std::atomic<int>&held = counts[0], &refusals = counts[1];
  for (int i = 0; i < 3000; ++i) {
    CUdeviceptr address = 0;
    if (cuMemAllocAsync(&address, mebibytes(1), nullptr) != CUDA_SUCCESS) {
      ++refusals;
      continue;
    }
    CHECK_LE(static_cast<std::size_t>(++held) * mebibytes(1), 100 * MiB);
    if (i % 16 == 0) sched_yield();
    --held;
    CU(cuMemFreeAsync(address, nullptr));
  }
  if (mebibytes(1) <= 25 * MiB) CHECK_EQ(refusals.load(), 0);
}

SCENARIO(racing_members_never_pass_the_limit_and_are_not_refused_within_it, {"bare"}) {
  use_device();
  const TemporaryFolder folder;
  for (const std::string mib : {"24", "40", "60"}) {
    write_file(folder / mib, std::string(8, '\0'));
    std::deque<Process> racers;
    for (int i = 0; i < 4; ++i)
      racers.emplace_back(Words{built("test/gpu_scenarios"), "--body", "races", folder / mib, mib}, in_group());
    for (Process& racer : racers) CHECK_EQ(racer.finish().status, 0);
  }
}

HELPER(fits_beside_three_more) {
  use_device();
  std::minstd_rand random(static_cast<unsigned>(getpid()));
  for (int i = 0; i < 2000; ++i) CU(cuMemFree(device_block(1 + random() % (18 * MiB))));
}

SCENARIO(busy_members_caches_give_way, {"bare"}) {
  use_device();
  std::deque<Process> members;
  for (int i = 0; i < 4; ++i)
    members.emplace_back(Words{built("test/gpu_scenarios"), "--body", "fits_beside_three_more"}, in_group());
  for (Process& member : members) CHECK_EQ(member.finish().err, "");
}

HELPER(churns) {
  use_device();
  std::puts("ready");
  std::fflush(stdout);
  for (std::size_t i = 0;; ++i) {
    CUdeviceptr address = 0;
    if (cuMemAlloc(&address, (1 + i % 70) * MiB) == CUDA_SUCCESS) CU(cuMemFree(address));
  }
}

SCENARIO(members_may_be_killed_at_any_moment, {"bare"}) {
  need_test_driver();
  const Member keeps_the_group(in_group(), {"holds_and_caches", "2", "0"});
  std::minstd_rand random(1);
  for (int round = 0; round < 20; ++round) {
    {
      const Member first(in_group(), {"churns"}), second(in_group(), {"churns"});
      usleep(static_cast<useconds_t>(random() % 3000));
    }
    CHECK_EQ(try_to_take(98), "98 granted");
  }
}

SCENARIO(another_user_can_neither_enter_nor_block_a_group, {"bare"}) {
  need_test_driver();
  if (getuid() != 0 || unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    skip("it needs root, and a mount namespace");
  CHECK_EQ(mount("none", "/dev/shm", "tmpfs", 0, nullptr), 0);
  const std::string stem = "/dev/shm/hugefirst-0.";
  CHECK(mkdir((stem + '0').c_str(), 0700) == 0 && chown((stem + '0').c_str(), 65534, 65534) == 0);
  CHECK_EQ(symlink("/root", (stem + '1').c_str()), 0);
  const Member member(in_group(), {"holds_and_caches", "60", "0"});
  CHECK(std::filesystem::is_empty(stem + '0') && std::filesystem::remove(stem + '0'));
  CHECK_EQ(try_to_take(100), "40 refused");
  CHECK(std::filesystem::status(stem + '2').permissions() == std::filesystem::perms::owner_all);

  try_to_take(2, "DEVICE_GROUP=ended & DEVICE_LIMIT=100M");
  try_to_take(2);
  CHECK_EQ(std::distance(std::filesystem::directory_iterator(stem + '2'), {}), 1);
  CHECK_EQ(mount("none", "/dev/shm", "tmpfs", MS_RDONLY, nullptr), 0);
  const Outcome alone = run_helper("takes", in_group(), {"100", "0"});
  CHECK_EQ(alone.out, "100 granted");
  CHECK_HAS(alone.err, "Read-only file system");
}

HELPER(asks_nvml) {
  CHECK(dlsym(RTLD_DEFAULT, "nvmlDeviceGetMemoryInfo") == nullptr);
  void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto call = [&](const char* name, auto... values) {
    CHECK_EQ(reinterpret_cast<int (*)(decltype(values)...)>(dlsym(library, name))(values...), 0);
  };
  void* device = nullptr;
  std::array<std::uint64_t, 3> first{}, linked{};
  std::array<std::uint64_t, 5> second{sizeof second | 2U << 24U};
  call("nvmlInit_v2");
  call("nvmlDeviceGetHandleByIndex_v2", 0U, &device);
  call("nvmlDeviceGetMemoryInfo", device, first.data());
  call("nvmlDeviceGetMemoryInfo_v2", device, second.data());
  CHECK(nvmlDeviceGetMemoryInfo(device, linked.data()) == 0 && linked == first);
  CHECK(second[1] == first[0] && second[3] == first[1] && second[2] + second[4] == first[2]);
  std::printf("%lu free and %lu used of %lu", first[1] / MiB, first[2] / MiB, first[0] / MiB);
}

SCENARIO(nvml_shows_the_group, {"bare"}) {
  need_test_driver();
  const auto answer = [](const std::string& settings) {
    const Outcome outcome = run_helper("asks_nvml", settings);
    return outcome.out + outcome.err;
  };
  CHECK_EQ(answer(in_group()), "100 free and 0 used of 100");
  const Member member(in_group(), {"holds_and_caches", "60", "20"});
  CHECK_EQ(answer(in_group("DEVICE_LIMIT=none")), "40 free and 60 used of 100");
  CHECK_EQ(answer(in_group("DEVICE_RESERVE=3G")), "20 free and 80 used of 100");
  CHECK_EQ(answer("DEVICE_LIMIT=100M"), "3072 free and 1024 used of 4096");
}
