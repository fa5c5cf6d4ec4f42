// Makes the Nth, or a seeded share, of the matching allocations fail: "fail size>=1M nth=3", "fail share=10% seed=7".
#include <hugefirst/hook.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "arguments.hpp"

namespace {

struct Plan {
  std::uint64_t nth = 0;
  std::uint64_t seed = 1;
  double share = 0;
  std::atomic<std::uint64_t> seen = 0;
};

// From the number alone, so that a seed fails the same allocations whichever threads make them. The mix is SplitMix64.
double draw(std::uint64_t seed, std::uint64_t number) {
  std::uint64_t bits = (seed << 32U ^ seed >> 32U) + number * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ bits >> 31U) >> 11U) * 0x1p-53;
}

int allocate(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
  Plan& plan = *static_cast<Plan*>(context);
  const std::uint64_t number = ++plan.seen;
  if (number == plan.nth || draw(plan.seed, number) < plan.share) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  return hugefirst_next_allocate(next, request, block);
}

bool read_share(const char* text, double& share) {
  std::string_view unit;
  if (!plugin::read_decimal(text, share, unit) || (!unit.empty() && unit != "%")) return false;
  if (unit == "%") share /= 100;
  return share > 0 && share <= 1;
}

const char* start(int argc, char** argv) {
  void* const memory = std::malloc(sizeof(Plan));  // One for each time that the plugin is listed.
  if (memory == nullptr) return "out of memory";
  Plan& plan = *new (memory) Plan;
  plugin::Conditions conditions;
  for (int i = 1; i < argc; ++i) {
    if (const char* const nth = plugin::value_of(argv[i], "nth")) {
      if (!plugin::read_count(nth, plan.nth) || plan.nth == 0) return "nth takes a whole number from 1";
    } else if (const char* const share = plugin::value_of(argv[i], "share")) {
      if (!read_share(share, plan.share)) return "share takes a fraction such as 0.1, or a percentage such as 10%";
    } else if (const char* const seed = plugin::value_of(argv[i], "seed")) {
      if (!plugin::read_count(seed, plan.seed)) return "seed takes a whole number";
    } else {
      conditions.add(argv[i]);
    }
  }
  if (plan.nth == 0 && plan.share == 0) return "it needs nth=N or share=P%";
  return conditions.watch_all_calls(allocate, &plan) ? nullptr : "it takes nth, share, seed and conditions";
}

}  // namespace

HUGEFIRST_PLUGIN(start);
