// The option table. The environment, the flags of `hugefirst run`, its help and docs/options.md all follow it.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include <algorithm>
#include "core/policy.hpp"
#include "core/settle.hpp"
#include "core/size.hpp"
#include "core/space.hpp"
#include "core/text.hpp"

namespace hf {

enum class PageSource { thp, hugetlb, gigantic };  // The last is the hugetlb pool of 1 GiB pages.

struct PageSources {
  std::array<PageSource, 3> order = {PageSource::thp};
  std::size_t count = 1;

  const PageSource* begin() const noexcept { return order.data(); }
  const PageSource* end() const noexcept { return order.data() + count; }
};

// Views point into the text that was applied.
struct Config {
  bool is_enabled = true;
  std::string_view settings_path;
  bool reads_settings_files = true;
  std::optional<Policy> common_policy;
  PerSpace<std::optional<Policy>> space_policy{};
  std::size_t threshold_bytes = MiB;
  PageSources page_sources;
  std::optional<bool> mappings;
  std::string_view rules;
  std::string_view plugins;
  bool are_plugins_defaults = false;  // From a settings file, which stops no program.
  Amount host_limit;
  Amount device_limit;
  std::string_view device_group;
  Amount device_reserve{0};
  Amount device_cache{20'000, Amount::Unit::millionths};
  Amount pin_limit;
  Settle settle = Settle::pageable;
  bool prints_summary = false;
  bool is_live = false;
  std::string_view statistics_path;
  std::string_view trace_folder;
  std::size_t trace_sample_bytes = 512 * KiB;
  std::size_t trace_limit_bytes = unlimited;
  std::string_view run_folder;
  std::string_view trace_run;  // By which the command knows its own traces.
  bool needs_plugins = false;

  // auto uses only transparent huge pages, so whoever names another source gets the policy that takes from it.
  Policy default_policy(Space space) const noexcept {
    const bool has_other_source =
        std::ranges::any_of(page_sources, [](PageSource each) { return each != PageSource::thp; });
    return {space == Space::host && !has_other_source ? HUGEFIRST_AUTO : HUGEFIRST_HUGE_FIRST};
  }

  Policy policy(Space space) const noexcept {
    return space_policy[space].value_or(common_policy.value_or(default_policy(space)));
  }
  bool follows_mappings() const noexcept { return mappings.value_or(policy(Space::host).is_auto()); }
  bool reports() const noexcept { return prints_summary || is_live || !statistics_path.empty() || !run_folder.empty(); }
};

struct Option {
  std::string_view name;
  std::string_view placeholder;  // Empty for one that is 1 or 0, whose flag takes no value.
  std::string_view fallback;     // The default, in words.
  std::string_view help;         // Empty for an option that only `hugefirst run` sets.
  // Leaves the Config alone and says what it accepts when the value is bad.
  bool (*apply)(std::string_view value, Config& config, Writer& complaint) noexcept;
};

inline constexpr std::string_view option_prefix = "HUGEFIRST_";
inline constexpr std::size_t max_option_bytes = 8 * KiB;

inline constexpr std::size_t option_count = 26;

std::span<const Option, option_count> options() noexcept;

// Null if there is none of this name, apart from letter case and '-' for '_'.
const Option* find_option(std::string_view name) noexcept;

// Names the nearest, or lists them all.
void complain_of_option(std::string_view name, std::string_view prefix, Writer& complaint) noexcept;

using Complaint = Text<3 * KiB>;

// Applies one option. An empty value leaves it unset.
bool apply_option(const Option& option, std::string_view value, Config& config, Writer& complaint) noexcept;

}  // namespace hf
