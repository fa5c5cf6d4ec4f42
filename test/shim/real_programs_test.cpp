// Real programs give the same output under every policy.
#include "test/harness/catch.hpp"
#include "test/harness/process.hpp"

using namespace test;

namespace {

void check_same_under_every_policy(const std::string& script) {
  const Words command = {"bash", "-o", "pipefail", "-c", script, SOURCE_DIR};
  const Outcome bare = run(command, "bare");
  REQUIRE((bare.status == 0 && !bare.out.empty()));
  for (const std::string policy : {"huge_first", "huge_only", "normal_only", "huge_first_p2p", "huge_only_p2p",
                                   "normal_only_p2p", "auto", "off"}) {
    CAPTURE(policy);
    const Outcome outcome = run(command, "POLICY=" + policy);
    CHECK((outcome.status == 0 && outcome.out == bare.out));
    CHECK(outcome.err == bare.err);
  }
}

}  // namespace

TEST_CASE("sort is unchanged") {
  check_same_under_every_policy("seq 400000 | rev | LC_ALL=C sort -S 64M --parallel=2 | sha256sum");
}

TEST_CASE("xz is unchanged") { check_same_under_every_policy("seq 200000 | xz -3 -T2 --block-size=400K | sha256sum"); }

TEST_CASE("g++ is unchanged") {
  check_same_under_every_policy(R"(g++ -O1 -std=c++20 -I"$0" -S -o - "$0/core/size.cpp" | sha256sum)");
}

TEST_CASE("Python is unchanged") {
  check_same_under_every_policy(R"py(PYTHONMALLOC=malloc /usr/bin/python3 -c '
import hashlib, json, multiprocessing, threading
records = {f"key{i}": [i, str(i) * 5] for i in range(50_000)}
grown = bytearray()
thread = threading.Thread(target=lambda: [grown.extend(json.dumps(records).encode()) for _ in range(5)])
thread.start()
thread.join()
with multiprocessing.Pool(2) as pool:
    print(pool.map(len, [grown, records]), hashlib.sha256(grown).hexdigest())')py");
}

TEST_CASE("Node is unchanged") {
  check_same_under_every_policy(R"js(node -e '
const parts = Array.from({length: 40}, (_, i) => Buffer.alloc(100000 * (i + 1), i));
require("zlib").gzip(Buffer.concat(parts), {level: 1}, (error, packed) =>
  console.log(require("crypto").createHash("sha256").update(packed).digest("hex")));')js");
}

TEST_CASE("Octave is unchanged") {
  check_same_under_every_policy(
      R"(sed 's/2500/900/; s/2499/899/' "$0/test/bench/workloads/heat.m" | octave-cli --norc --no-history)");
}
