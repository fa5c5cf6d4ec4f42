#include "hooks/rules.hpp"

#include "hooks/chain.hpp"
#include "test/harness/catch.hpp"

using namespace hf;

namespace {

struct WithRules {
  const Config before = config;

  ~WithRules() { config = before; }

  static void use(std::string_view list) {
    config.rules = list;
    config.prints_summary = true;
    rules::start();
    rules::restart_counts();
  }

  // What reaches the end of the chain.
  static std::pair<std::uint32_t, std::optional<Settle>> outcome(hugefirst_request request) {
    Hook last{};
    last.api.allocate = [](void*, hugefirst_request*, hugefirst_block*, const hugefirst_next*) { return 0; };
    const Link end{&last, nullptr, nullptr, nullptr};
    Dispatch dispatch;
    const DispatchScope scope(dispatch);
    hugefirst_block block{};
    REQUIRE(rules::hook_for(Space{request.space}).value().allocate(nullptr, &request, &block, &end) == HUGEFIRST_OK);
    return {request.policy, dispatch.arguments.settle};
  }

  static hugefirst_request request(Space space, std::size_t size, int device = -1) {
    hugefirst_request made = chain::request_for(space, size, 16, reinterpret_cast<const void*>(&use));
    made.device = device;
    return made;
  }
};

}  // namespace

TEST_CASE_METHOD(WithRules, "the first rule that matches wins, and is counted") {
  use("size>=64M policy=huge_only; space=host size>=2M policy=huge_first settle=lock; device=1 policy=off");
  CHECK(outcome(request(Space::host, 64 * MiB)) ==
        std::pair(std::uint32_t{HUGEFIRST_HUGE_ONLY}, std::optional<Settle>()));
  CHECK(outcome(request(Space::host, 2 * MiB)) ==
        std::pair(std::uint32_t{HUGEFIRST_HUGE_FIRST}, std::optional(Settle::lock)));
  CHECK(outcome(request(Space::host, 2 * MiB - 1)).first == HUGEFIRST_AUTO);
  CHECK(outcome(request(Space::device, 2 * MiB, 0)).first == HUGEFIRST_HUGE_FIRST);
  CHECK(outcome(request(Space::device, 2 * MiB, 1)).first == HUGEFIRST_OFF);
  CHECK(outcome(request(Space::device, GiB, 1)).first == HUGEFIRST_HUGE_ONLY);
  std::array<RuleCount, max_rules> storage;
  const auto counts = rules::read_counts(storage);
  REQUIRE(counts.size() == 3);
  CHECK((counts[0].matches == 2 && counts[1].matches == 1 && counts[2].matches == 1));
}

TEST_CASE_METHOD(WithRules, "a rule leaves the program's own policy alone, and looks at the caller") {
  use("caller=libother* policy=huge_only; caller=unit_tests policy=normal_only");
  hugefirst_request asked = request(Space::host, MiB);
  CHECK(outcome(asked).first == HUGEFIRST_NORMAL_ONLY);
  asked.flags = HUGEFIRST_REQUEST_OWN_POLICY;
  CHECK(outcome(asked).first == HUGEFIRST_AUTO);
}

TEST_CASE_METHOD(WithRules, "the rules' hook asks only for the spaces and sizes that they can match") {
  use("space=host size>=8M policy=auto; space=host size>4M policy=2; space=pinned policy=off");
  CHECK(rules::hook_for(Space::host).value().min_size == 4 * MiB + 1);
  CHECK(rules::hook_for(Space::pinned).value().min_size == 0);
  CHECK(!rules::hook_for(Space::device));
  config.space_policy[Space::host] = Policy{HUGEFIRST_OFF};
  CHECK(!rules::hook_for(Space::host));
}
