#include "host/auto/sites.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "os/code_cache.hpp"
#include "os/short_walk.hpp"

namespace hf::sites {
namespace {

// Runtimes allocate everything through a few wrappers.
constexpr int frames_in_key = 4;

// One wrong verdict makes at most this much resident, or one block.
constexpr std::size_t max_streak_bytes = 24 * MiB, max_overdraft_bytes = 8 * MiB;

struct Verdict {
  std::atomic<Key> site;
  std::atomic<std::size_t> largest_bytes, trust_bytes, streak, sparse_streak;
  std::atomic<Key> last_site;
  std::atomic<const void*> last_block;
};

constinit std::array<Verdict, 1024> verdicts{};

Verdict& verdict_for(Key site) noexcept { return verdicts[site % verdicts.size()]; }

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

Key key_of(const void* caller, density::Contents contents) noexcept {
  auto hash = static_cast<std::uint64_t>(contents);
  const bool has_rules = !known_rules_are_taken.test_and_set(std::memory_order_acquire);
  walk_from(caller, has_rules ? known_rule_for : rule_for_return_to, [&hash, frames = 0](const void* address) mutable {
    hash = (hash ^ hash >> 32U ^ to_number(address)) * 0x9e3779b97f4a7c15;
    return ++frames < frames_in_key;
  });
  if (has_rules) known_rules_are_taken.clear(std::memory_order_release);
  return static_cast<Key>(hash >> 32U);
}

bool spend_trust(Key site, std::size_t size) noexcept {
  Verdict& verdict = verdict_for(site);
  std::size_t left = verdict.trust_bytes;
  // The last block may be longer than those before it.
  return verdict.site == site && left != 0 && size / 4 <= verdict.largest_bytes && size <= left + max_overdraft_bytes &&
         verdict.trust_bytes.compare_exchange_strong(left, saturating_minus(left, size));
}

bool is_hopeless(Key site) noexcept { return verdict_for(site).sparse_streak >= 4; }

void note_block(Key site, const void* block) noexcept {
  verdict_for(site).last_site = site;
  verdict_for(site).last_block = block;
}

void forget_block(Key site, const void* block) noexcept {
  verdict_for(site).last_block.compare_exchange_strong(block, nullptr);
}

const void* take_block_to_judge(Key site, std::size_t next_size) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.last_site != site || (verdict.site == site && verdict.trust_bytes >= next_size)) return nullptr;
  return verdict.last_block.exchange(nullptr);
}

void note_dense(Key site, std::size_t size) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.site.exchange(site) != site) verdict.largest_bytes = verdict.streak = 0;
  verdict.sparse_streak = 0;
  const std::size_t largest = verdict.largest_bytes =
      std::max(verdict.largest_bytes.load(), round_up(size, huge_page_bytes));
  verdict.trust_bytes = std::max(largest, std::min(largest * ++verdict.streak, max_streak_bytes));
}

void note_sparse(Key site) noexcept {
  Verdict& verdict = verdict_for(site);
  ++verdict.sparse_streak;
  if (verdict.site == site) verdict.largest_bytes = verdict.trust_bytes = verdict.streak = 0;
}

}  // namespace hf::sites
