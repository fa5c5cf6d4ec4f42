// The built-in hook for HUGEFIRST_RULES: the first rule that matches a request sets its policy.
#pragma once

#include <hugefirst/hook.h>

#include <optional>
#include <span>

#include "core/rule.hpp"
#include "core/statistics.hpp"

namespace hf::rules {

void start() noexcept;

// The hook for one space, asking only for the sizes that its rules can match. Nothing if it has no rule.
std::optional<hugefirst_hook> hook_for(Space space) noexcept;

// The policy of the first rule for shared memory that matches this size.
std::optional<Policy> policy_for_shared(std::size_t size) noexcept;
bool has_any_for_shared() noexcept;

// How often each rule has matched, in the front of `counts`.
std::span<const RuleCount> read_counts(std::span<RuleCount, max_rules> counts) noexcept;
void restart_counts() noexcept;

}  // namespace hf::rules
