#include "host/density/call_site.hpp"

#include <atomic>
#include <optional>

#include "os/code_cache.hpp"
#include "os/short_walk.hpp"

namespace hf::density {
namespace {

// Runtimes allocate everything through a few wrappers.
constexpr int frames_in_key = 4;

// A rule that outlives its module only gives another key.
struct KnownRule {
  std::uintptr_t return_address;
  std::optional<FrameRule> rule;
};
constinit CodeCache<KnownRule, 128> known_rules{};
constinit std::atomic_flag known_rules_are_taken;

FrameRule known_rule_for(std::uintptr_t address) noexcept {
  const auto is_current = [](const KnownRule& known) { return known.rule.has_value(); };
  return *known_rules
              .find(address, is_current,
                    [&](KnownRule& known) {
                      known = {address, rule_for_return_to(address)};
                    })
              .rule;
}

}  // namespace

std::uint32_t key_of_call_site(const void* caller) noexcept {
  std::uint64_t hash = 0;
  const bool has_rules = !known_rules_are_taken.test_and_set(std::memory_order_acquire);
  walk_from(caller, has_rules ? known_rule_for : rule_for_return_to, [&hash, frames = 0](const void* address) mutable {
    hash = (hash ^ hash >> 32U ^ to_number(address)) * 0x9e3779b97f4a7c15;
    return ++frames < frames_in_key;
  });
  if (has_rules) known_rules_are_taken.clear(std::memory_order_release);
  return static_cast<std::uint32_t>(hash >> 32U);
}

}  // namespace hf::density
