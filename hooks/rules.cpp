#include "hooks/rules.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "hooks/built_in_hook.hpp"
#include "hooks/caller.hpp"
#include "hooks/dispatch.hpp"
#include "runtime/config.hpp"
#include "runtime/process.hpp"

namespace hf::rules {
namespace {

constinit std::array<Rule, max_rules> table{};
constinit std::array<std::atomic<std::uint64_t>, max_rules> match_counts{};
constinit std::size_t rule_count = 0;

int apply(void* /*context*/, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) noexcept {
  for (std::size_t i = 0; i < rule_count; ++i) {
    if (!matches(table[i].match, *request)) continue;
    if (table[i].policy && (request->flags & HUGEFIRST_REQUEST_OWN_POLICY) == 0)
      request->policy = table[i].policy->value;
    hook_thread.dispatch->arguments.settle = table[i].settle;
    if (request->size > MiB) hook_thread.dispatch->arguments.placement = table[i].placement;
    if (config.reports()) match_counts[i].fetch_add(1, std::memory_order_relaxed);
    break;
  }
  return hugefirst_next_allocate(next, request, block);
}

}  // namespace

void start() noexcept {
  // The option table has checked the list.
  std::string_view list = config.rules;
  rule_count = 0;
  for (std::string_view text; !(text = take_entry(list)).empty();) {
    Rule& rule = table[rule_count++];
    parse_rule(text, rule);
    if (!rule.match.program.empty()) rule.match.narrow_to(process::program());
  }
}

std::optional<hugefirst_hook> hook_for(Space space) noexcept {
  std::size_t min_bytes = unlimited;
  for (const Rule& rule : std::span(table.data(), rule_count)) {
    const bool applies = space == Space::host ? rule.match.admits_host() && !config.policy(space).is_off()
                                              : (rule.match.spaces & bit(space)) != 0;
    if (applies) min_bytes = std::min(min_bytes, rule.match.min_bytes);
  }
  if (min_bytes == unlimited) return std::nullopt;
  return built_in_hook(space, apply, nullptr, min_bytes);
}

std::optional<Policy> policy_for_shared(std::size_t size) noexcept {
  for (std::size_t i = 0; i < rule_count; ++i) {
    if (!table[i].match.admits(shared_memory_bit, size, -1)) continue;
    match_counts[i].fetch_add(1, std::memory_order_relaxed);
    return table[i].policy;
  }
  return std::nullopt;
}

bool has_any_for_shared() noexcept {
  return std::ranges::any_of(std::span(table.data(), rule_count),
                             [](const Rule& rule) { return rule.match.spaces == shared_memory_bit; });
}

std::span<const RuleCount> read_counts(std::span<RuleCount, max_rules> counts) noexcept {
  for (std::size_t i = 0; i < rule_count; ++i) counts[i] = {table[i].text, match_counts[i]};
  return counts.first(rule_count);
}

void restart_counts() noexcept { std::fill_n(match_counts.begin(), rule_count, 0); }

}  // namespace hf::rules
