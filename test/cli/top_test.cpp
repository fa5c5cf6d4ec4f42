// hugefirst top
#include <sys/shm.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "test/harness/command.hpp"

using namespace test;

namespace {

// By the kernel's list: the mode of each segment that a process made.
Words segments_of(pid_t pid) {
  return split(run({"awk", "$5 == " + std::to_string(pid) + " {print $3}", "/proc/sysvipc/shm"}, "bare").out, "\n");
}

double metric_of(const std::string& text, const std::string& name, const std::string& pid) {
  const std::string line = split(split(text, "hugefirst_" + name + "{pid=\"" + pid + '"').at(1), "\n").at(0);
  return std::stod(line.substr(line.rfind(' ')));
}

}  // namespace

TEST_CASE("top shows a live process and its child, and nothing once they are killed") {
  const char* const script = R"(
import ctypes, os, time
ctypes.CDLL(None).prctl(15, b'a"b\\\n\xff')
held = bytearray(b"x") * (64 << 20)
if os.fork() == 0:
    ctypes.CDLL(None).prctl(1, 9)
    more = bytearray(b"x") * (32 << 20)
    print(os.getpid(), "ready", flush=True)
time.sleep(100))";
  Process process({"/usr/bin/python3", "-c", script}, "LIVE=1 & HOST_POLICY=huge_first & HOST_LIMIT=1G & +RANK=5");
  process.wait_for_output("ready");
  const std::string pid = std::to_string(process.pid()),
                    children = read_file("/proc/" + pid + "/task/" + pid + "/children");
  const TemporaryFolder folder;
  CHECK(hugefirst({"top", "--prometheus", "-o", folder / "hugefirst.prom"}).status == 0);
  const std::string text = read_file(folder / "hugefirst.prom");
  CHECK(std::abs(metric_of(text, "live_bytes", pid) / (1 << 20) - 66) < 3);
  CHECK(std::abs(metric_of(text, "live_bytes", split(children, " ").at(0)) / (1 << 20) - 98) < 3);
  CHECK(
      (metric_of(text, "budget_limit_bytes", pid) == 1 << 30 && metric_of(text, "budget_used_bytes", pid) >= 64 << 20));
  CHECK(metric_of(text, "huge_ratio", pid) > 0.8);
  CHECK_HAS(text, "program=\"a\\\"b\\\\\\n\ufffd\",rank=\"5\",space=\"host\"");
  CHECK_HAS(hugefirst({"top"}).out, " of 1 GiB\n");

  // Marked as removed, and for its owner alone.
  CHECK(segments_of(process.pid()) == Words{"1600"});
  CHECK(!contains(run({"ls", "-l", "/proc/" + pid + "/fd"}, "bare").out, "socket:"));
  if (getuid() == 0) {
    std::filesystem::copy(built("bin/hugefirst"), folder / "hugefirst");
    std::filesystem::permissions(folder / "", std::filesystem::perms::others_exec, std::filesystem::perm_options::add);
    CHECK_HAS(
        run({"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", folder / "hugefirst", "top"}, "bare").out,
        "No process");
  }
  kill(process.pid(), SIGKILL);
  process.finish();
  CHECK(segments_of(process.pid()).empty());
  CHECK(!contains(hugefirst({"top", "--prometheus"}).out, "pid=\"" + pid + '"'));
}

TEST_CASE("promtool accepts top's metrics") {
  NEED_PROGRAM("promtool");
  const char* const script = R"(
import ctypes, time
ctypes.CDLL(None).prctl(15, b'a"b\\\n\xff')
held = bytearray(b"x") * (64 << 20)
print("ready", flush=True)
time.sleep(100))";
  Process process({"/usr/bin/python3", "-c", script}, "LIVE=1 & HOST_LIMIT=1G & +RANK=5");
  process.wait_for_output("ready");
  const TemporaryFolder folder;
  CHECK(hugefirst({"top", "--prometheus", "-o", folder / "hugefirst.prom"}).status == 0);
  CHECK_HAS(read_file(folder / "hugefirst.prom"), "pid=\"" + std::to_string(process.pid()) + '"');
  const Outcome judged = run({"sh", "-c", "promtool check metrics < \"$0\"", folder / "hugefirst.prom"}, "bare");
  CHECK((judged.status == 0 && (judged.out + judged.err).empty()));
  kill(process.pid(), SIGKILL);
  process.finish();
}

TEST_CASE("top shows what a program maps itself") {
  const char* const script = R"(
import mmap, time
held = mmap.mmap(-1, 256 << 20, mmap.MAP_PRIVATE)
for _ in range(128):
    held.write(b"x" * (1 << 20))
print("ready", flush=True)
time.sleep(100))";
  Process process({"/usr/bin/python3", "-c", script}, "LIVE=1 & POLICY=auto");
  process.wait_for_output("ready");
  const std::string pid = std::to_string(process.pid());
  const auto is_mostly_huge = [&] {
    const std::string text = hugefirst({"top", "--prometheus"}).out;
    return contains(text, "mapped_huge_ratio{pid=\"" + pid + '"') && metric_of(text, "mapped_huge_ratio", pid) > 0.9;
  };
  for (int i = 0; i < 200 && !is_mostly_huge(); ++i) usleep(100'000);
  CHECK(is_mostly_huge());
  CHECK(std::stol(split(read_file("/proc/" + pid + "/smaps_rollup"), "AnonHugePages:").at(1)) >= 115 << 10);
  CHECK(std::abs(metric_of(hugefirst({"top", "--prometheus"}).out, "mapped_bytes", pid) / (1 << 20) - 260) < 5);
  CHECK_HAS(hugefirst({"top"}).out, " mapped ");
  kill(process.pid(), SIGKILL);
  process.finish();
}

TEST_CASE("top shows device and pinned memory") {
  if (!WITH_CUDA) SKIP_REST("the test driver needs cuda.h");
  Process process({built("test/gpu_scenarios"), "--body", "holds_every_space"},
                  "LIVE=1 & DEVICE_LIMIT=1G & +LD_LIBRARY_PATH=" + built("fake-cuda"));
  process.wait_for_output("ready");
  const std::string text = hugefirst({"top", "--prometheus"}).out;
  const auto line = [&](const std::string& name, const std::string& space, int value) {
    return name + "{pid=\"" + std::to_string(process.pid()) + R"(",program="gpu_scenarios",space=")" + space + "\"} " +
           std::to_string(value) + '\n';
  };
  CHECK_HAS(text, line("live_bytes", "device", 8 << 20));
  CHECK_HAS(text, line("cache_hits_total", "device", 1));
  CHECK_HAS(text, line("budget_used_bytes", "device", 8 << 20));
  CHECK_HAS(text, line("live_bytes", "pinned", 4 << 20));
  kill(process.pid(), SIGKILL);
  process.finish();
  CHECK_HAS(hugefirst({"top", "-o", "/no/such/folder.prom"}).err, "No such file or directory");
}
