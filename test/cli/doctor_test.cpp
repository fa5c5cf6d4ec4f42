// hugefirst doctor
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "test/harness/command.hpp"

using namespace test;

namespace {

nlohmann::json examined(const std::string& settings, Words arguments = {}) {
  arguments.insert(arguments.begin(), {"doctor", "--json"});
  const Outcome outcome = hugefirst(arguments, settings);
  REQUIRE((outcome.status == 0 && outcome.err.empty()));
  return nlohmann::json::parse(outcome.out);
}

// The last with this name.
nlohmann::json check_named(const nlohmann::json& document, const std::string& name) {
  nlohmann::json found;
  for (const auto& check : document["checks"]) found = check["name"] == name ? check : found;
  return found;
}

}  // namespace

TEST_CASE("doctor tells what the kernel gives") {
  const auto document = examined("");
  const std::string mode = document["host"]["thp_mode"];
  CHECK_HAS(read_file("/sys/kernel/mm/transparent_hugepage/enabled"), '[' + mode + ']');
  CHECK(document["host"]["trial"]["huge_bytes"] == (mode == "never" ? 0 : 32 << 20));
  const auto without = examined("no_thp");
  CHECK((without["host"]["trial"]["huge_bytes"] == 0 && check_named(without, "trial")["status"] == "problem"));
  CHECK(check_named(without, "huge pages")["fix"].is_string());

  const Outcome limited =
      run({"sh", "-c", "ulimit -l 64 && exec \"$0\" doctor", built("bin/hugefirst")}, "bare & THRESHOLD=big");
  CHECK(limited.status == 0);
  CHECK_HAS(limited.out, "64 KiB at most");
  CHECK_HAS(limited.out, "if you need it: sudo prlimit --pid $$ --memlock=unlimited\n");
  CHECK_HAS(limited.out, "fix: unset HUGEFIRST_THRESHOLD\n");
}

TEST_CASE("doctor reports without its library") {
  const TemporaryFolder folder;
  std::filesystem::copy(built("bin/hugefirst"), folder / "hugefirst");
  const Outcome outcome = run({folder / "hugefirst", "doctor"}, "bare");
  CHECK(outcome.status == 0);
  CHECK_HAS(outcome.out, "problem  library        cannot find libhugefirst.so");
}

TEST_CASE("doctor asks RDMA cards for their limits") {
  const auto document = examined("+LD_LIBRARY_PATH=" + built("fake-verbs"), {"--size", "6 GiB"});
  CHECK(document["rdma"] ==
        nlohmann::json::parse(
            R"({"buffer_bytes": 6442450944, "entries_on_normal_pages": 1572864, "entries_on_huge_pages": 3072,
    "cards": [{"name": "card_0", "max_regions": 16777216, "max_region_bytes": 4294967296, "takes_huge_pages": true}]})"));
  CHECK(check_named(document, "RDMA")["fix"] == "sudo chmod a+rw /dev/infiniband/uverbs1");
  CHECK(hugefirst({"doctor", "--size", "lots"}).status == 2);
}

TEST_CASE("doctor asks the driver about each GPU") {
  if (!WITH_CUDA) SKIP_REST("the test driver needs cuda.h");
  const std::string driver = "+LD_LIBRARY_PATH=" + built("fake-cuda");
  const auto gpu = examined(driver + " & DEVICE_RESERVE=25%")["gpus"].at(1);
  CHECK((gpu["total_bytes"] == 4ULL << 30U && gpu["reserved_bytes"] == 1 << 30 && gpu["usable_bytes"] == 3ULL << 30U));
  CHECK((gpu["min_granularity_bytes"] == 2 << 20 && gpu["peers"] == nlohmann::json{0} && gpu["supports_rdma"] == true &&
         gpu["supports_dmabuf"] == true));
  const auto poorer = examined(driver + " & FAKE_CUDA_WITHOUT=peer dmabuf");
  CHECK((poorer["gpus"][0]["peers"].empty() && poorer["gpus"][0]["supports_dmabuf"] == false));
  CHECK_HAS(check_named(poorer, "GPU 0").dump(), "nvidia-peermem");
}

TEST_CASE("doctor tests a GPU with the library and without, and says how to avoid what fails") {
  if (!WITH_CUDA) SKIP_REST("the test driver needs cuda.h");
  const auto tested = [](const std::string& settings, int status) {
    const Outcome outcome = run({built("bin/hugefirst"), "doctor", "--test-gpu", "--json"},
                                "bare & +LD_LIBRARY_PATH=" + built("fake-cuda") + settings);
    CAPTURE(outcome.out);
    CHECK(outcome.status == status);
    return nlohmann::json::parse(outcome.out);
  };
  const auto good = tested(" & DEVICE_LIMIT=1M", 0);
  for (const char* const name : {"interception", "contents", "errors", "waits", "capture", "reset", "IPC", "P2P",
                                 "limit", "pinned", "pinned fork"}) {
    CHECK(check_named(good, name)["status"] == "ok");
  }
  // The test driver exports no pinned memory, even its own.
  CHECK_HAS(check_named(good, "pinned dma-buf").dump(), "not tried");
  CHECK(good["gpu_times"].size() == 5);
  CHECK(good["gpu_times"]["allocate_and_free_1_MiB"]["driver_microseconds"] > 0);

  const auto poor = tested(" & FAKE_CUDA_WITHOUT=sync_memops", 1);
  CHECK(check_named(poor, "P2P")["fix"] == "export HUGEFIRST_DEVICE_POLICY=huge_first");
  CHECK(check_named(poor, "waits")["status"] == "ok");

  const auto cramped = tested(" & FAKE_CUDA_MIB=32", 0);
  CHECK_HAS(check_named(cramped, "contents").dump(), "too full for a cache");
  CHECK_HAS(check_named(cramped, "limit").dump(), "not tried");
}
