#include "core/options.hpp"

#include <algorithm>

#include "core/plugin_list.hpp"
#include "core/rule.hpp"

namespace hf {
namespace {

template <class Value, class Target>
bool store(const std::optional<Value>& parsed, Target& target, std::string_view accepted, Writer& complaint) noexcept {
  if (parsed) {
    target = *parsed;
  } else {
    complaint("expected ", accepted);
  }
  return parsed.has_value();
}

// Or -1 would mean yes.
bool is_keyword(std::string_view value, std::initializer_list<std::string_view> names) noexcept {
  return !value.starts_with('-') && is_any_of(value, names);
}

bool set_common_policy(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(parse_policy(value), config.common_policy, HF_POLICY_SPELLINGS, complaint);
}

template <Space space>
bool set_policy(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(parse_policy(value), config.space_policy[space], HF_POLICY_SPELLINGS, complaint);
}

bool set_threshold(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(parse_size(value), config.threshold_bytes, "a size such as 512K, 64MiB or 1.5G", complaint);
}

template <Amount Config::*member, std::size_t none>
bool set_amount(std::string_view value, Config& config, Writer& complaint) noexcept {
  // A cache can take the whole device, and a reserve that did would leave nothing.
  const bool is_everything = member != &Config::device_reserve && means_unlimited(value);
  const auto amount = is_keyword(value, {"none", "off"}) ? Amount{none}
                      : !is_everything                   ? parse_amount(value)
                      : none == unlimited                ? Amount{}
                                                         : parse_amount("100%");
  return store(amount, config.*member, "a size such as 512M or 1.5G, a percentage such as 25%, or none", complaint);
}

std::optional<PageSource> parse_page_source(std::string_view name) noexcept {
  if (is_keyword(name, {"thp"})) return PageSource::thp;
  if (is_keyword(name, {"hugetlb", "hugetlbfs"})) return PageSource::hugetlb;
  if (const auto size = after_name(name, "hugetlb")) name = after(*size, size->find_first_not_of("-_:="));
  if (parse_size(name) == huge_page_bytes) return PageSource::hugetlb;
  return parse_size(name) == GiB ? std::optional(PageSource::gigantic) : std::nullopt;
}

std::optional<PageSources> parse_page_sources(std::string_view list) noexcept {
  PageSources sources{.order = {}, .count = 0};
  while (!list.empty()) {
    const std::string_view name = take_until(list, ",|; \t");
    if (name.empty()) continue;
    const auto source = parse_page_source(name);
    if (!source) return std::nullopt;
    if (std::ranges::find(sources, *source) == sources.end()) sources.order[sources.count++] = *source;
  }
  return sources.count == 0 ? std::nullopt : std::optional(sources);
}

bool set_pages(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(parse_page_sources(value), config.page_sources, "thp, hugetlb, 1G, or several in order: 1G,hugetlb,thp",
               complaint);
}

template <std::string_view Config::*member, bool (*check)(std::string_view, Writer&) noexcept>
bool set_list(std::string_view value, Config& config, Writer& complaint) noexcept {
  if (is_keyword(value, {"none", "off"})) value = {};
  if (!check(value, complaint)) return false;
  config.*member = value;
  return true;
}

bool is_yes(std::string_view value) noexcept {
  return is_keyword(value, {"1", "true", "yes", "y", "on", "enable", "enabled"});
}

bool is_no(std::string_view value) noexcept {
  return is_keyword(value, {"0", "false", "no", "n", "off", "none", "null", "never", "disable", "disabled"});
}

// A word that was meant as a switch or a stream must not quietly become a file in each program's folder.
bool check_path(std::string_view value, Writer& complaint) noexcept {
  const bool is_number = value.find_first_not_of("-0123456789") == std::string_view::npos;
  if (!is_yes(value) && !is_no(value) &&
      (is_number || is_any_of(value, {"stdout", "stderr", "auto", "all", "always", "verbose", "default", "nil"}))) {
    complaint("expected 1, 0 or a path; for a path with this name, write ./", Printable{value});
    return false;
  }
  for (std::size_t at = value.find('%'); at != std::string_view::npos; at = value.find('%', at + 2)) {
    if (value.find_first_of("phrjsaA%", at + 1) != at + 1) {
      complaint("expected 1, 0, or a path in which % is followed by p (pid), h (host), r (rank), j (job), s (step), ",
                "a (array task), A (array) or %");
      return false;
    }
  }
  return true;
}

bool set_statistics(std::string_view value, Config& config, Writer& complaint) noexcept {
  if (is_keyword(value, {"stderr"})) value = "1";
  if (!check_path(value, complaint)) return false;
  config.prints_summary = is_yes(value);
  config.statistics_path = is_yes(value) || is_no(value) ? std::string_view() : value;
  return true;
}

template <bool Config::*member>
bool set_switch(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(is_yes(value) || is_no(value) ? std::optional(is_yes(value)) : std::nullopt, config.*member, "1 or 0",
               complaint);
}

bool set_settings_path(std::string_view value, Config& config, Writer& /*complaint*/) noexcept {
  config.reads_settings_files = !is_no(value);
  config.settings_path = is_no(value) ? std::string_view() : value;
  return true;
}

bool set_trace_run(std::string_view value, Config& config, Writer& /*complaint*/) noexcept {
  config.trace_run = first(value, 128);
  return true;
}

bool set_mappings(std::string_view value, Config& config, Writer& complaint) noexcept {
  const bool is_auto = is_keyword(value, {"auto"}) || is_yes(value);
  if (!is_auto && !is_no(value)) return complaint("expected auto or off"), false;
  config.mappings = is_auto;
  return true;
}

bool set_trace(std::string_view value, Config& config, Writer& complaint) noexcept {
  if (!check_path(value, complaint)) return false;
  config.trace_folder = is_yes(value) ? "hugefirst-traces" : is_no(value) ? "" : value;
  return true;
}

bool set_trace_sample(std::string_view value, Config& config, Writer& complaint) noexcept {
  const auto size = parse_size(value);
  return store(size <= 1024 * GiB ? size : std::nullopt, config.trace_sample_bytes,
               "a size such as 64K, up to 1T, or 0 for every call", complaint);
}

bool set_trace_limit(std::string_view value, Config& config, Writer& complaint) noexcept {
  const auto size = is_keyword(value, {"none", "off"}) || means_unlimited(value) ? unlimited : parse_size(value);
  return store(size == 0U ? unlimited : size, config.trace_limit_bytes, "a size such as 200M or 1G, or none",
               complaint);
}

bool set_settle(std::string_view value, Config& config, Writer& complaint) noexcept {
  return store(parse_settle(value), config.settle, "pageable, lock or pin", complaint);
}

// It becomes the end of a file's name.
bool set_device_group(std::string_view value, Config& config, Writer& complaint) noexcept {
  const bool is_name = value.size() <= 128 &&
                       std::ranges::none_of(value, [](unsigned char letter) { return letter == '/' || letter < ' '; });
  const std::string_view name = is_keyword(value, {"none", "off"}) ? "" : value;
  return store(is_name ? std::optional(name) : std::nullopt, config.device_group,
               "a name of up to 128 bytes with no slash, or none", complaint);
}

bool set_run_folder(std::string_view value, Config& config, Writer& /*complaint*/) noexcept {
  config.run_folder = value;
  return true;
}

constexpr std::array table = {
    Option{"POLICY", "POLICY", "auto", "The policy for all three spaces.", set_common_policy},
    Option{"HOST_POLICY", "POLICY", "as POLICY", "The policy for malloc and its family.", set_policy<Space::host>},
    Option{"DEVICE_POLICY", "POLICY", "as POLICY", "The policy for GPU memory.", set_policy<Space::device>},
    Option{"PINNED_POLICY", "POLICY", "as POLICY", "The policy for page-locked host memory.",
           set_policy<Space::pinned>},
    Option{"THRESHOLD", "SIZE", "1M", "huge_first keeps blocks up to this size on normal pages.", set_threshold},
    Option{"PAGES", "LIST", "thp", "Sources of huge host pages, in order: thp, hugetlb, 1G.", set_pages},
    Option{"MAPPINGS", "auto|off", "auto under auto, else off",
           "Huge pages for dense memory that does not come from malloc.", set_mappings},
    Option{"RULES", "RULES", "none", "Policies by space, size, device, caller and program. The first match wins.",
           set_list<&Config::rules, check_rules>},
    Option{"HOOKS", "PLUGINS", "none", "Plugins in chain order, each a path or a shipped name, with arguments.",
           set_list<&Config::plugins, check_plugin_list>},
    Option{"HOST_LIMIT", "AMOUNT", "none", "Most host memory behind malloc, per process.",
           set_amount<&Config::host_limit, unlimited>},
    Option{"DEVICE_LIMIT", "AMOUNT", "none", "Most memory on each GPU, per process or group.",
           set_amount<&Config::device_limit, unlimited>},
    Option{"DEVICE_GROUP", "NAME", "none", "This user's processes with the same name share one DEVICE_LIMIT.",
           set_device_group},
    Option{"DEVICE_RESERVE", "AMOUNT", "0", "Memory that is always left free on each GPU.",
           set_amount<&Config::device_reserve, 0>},
    Option{"DEVICE_CACHE", "AMOUNT", "2%", "Most freed memory kept for reuse on each GPU; 0 for no cache.",
           set_amount<&Config::device_cache, 0>},
    Option{"PIN_LIMIT", "AMOUNT", "none",
           "Most page-locked memory, per process. Without it, settling pins at most 25%.",
           set_amount<&Config::pin_limit, unlimited>},
    Option{"SETTLE", "ACTION", "pageable", "What becomes of large host blocks: pageable, lock, or pin once copied.",
           set_settle},
    Option{
        "STATS", "1|PATH", "0",
        "1 prints a summary at exit. A file (%p pid, %h host, %r rank, %j job, %a task) or a folder/ gets it as JSON.",
        set_statistics},
    Option{"LIVE", "", "0", "Shows the statistics to hugefirst top while the program runs.",
           set_switch<&Config::is_live>},
    Option{"TRACE", "FOLDER", "none", "Where each process leaves a trace, for hugefirst report.", set_trace},
    Option{"TRACE_SAMPLE", "SIZE", "512K", "Mean bytes between samples of small host blocks; 0 records every call.",
           set_trace_sample},
    Option{"TRACE_LIMIT", "SIZE", "none", "The most disk that a folder's traces take; old detail goes first.",
           set_trace_limit},
    Option{"ENABLED", "1|0", "1", "0 turns the library off entirely, whatever else is set.",
           set_switch<&Config::is_enabled>},
    Option{"CONFIG", "FILE", "only /etc/hugefirst.conf",
           "A settings file to read after the site's; none reads neither.", set_settings_path},
    Option{"NEEDS_PLUGINS", "", "0", "", set_switch<&Config::needs_plugins>},
    Option{"RUN_FOLDER", "PATH", "none", "", set_run_folder},
    Option{"TRACE_RUN", "TEXT", "none", "", set_trace_run},
};

}  // namespace

std::span<const Option, option_count> options() noexcept { return table; }

const Option* find_option(std::string_view name) noexcept {
  const auto* const found = std::ranges::find_if(table, [&](const Option& each) { return same_name(name, each.name); });
  return found != table.end() ? found : nullptr;
}

void complain_of_option(std::string_view name, std::string_view prefix, Writer& complaint) noexcept {
  NearestName nearest(name);
  for (const Option& known : table) {
    if (!known.help.empty()) nearest.consider(known.name);
  }
  if (!nearest.name().empty()) return void(complaint("no such option; did you mean ", prefix, nearest.name(), '?'));
  complaint("no such option; there are");
  for (const Option& known : table) {
    if (!known.help.empty()) complaint(&known == table.begin() ? " " : ", ", known.name);
  }
}

bool apply_option(const Option& option, std::string_view value, Config& config, Writer& complaint) noexcept {
  if (value.size() > max_option_bytes) {
    complaint("expected at most ", Bytes{max_option_bytes}, " of text");
    return false;
  }
  value = trim(value);
  return value.empty() || option.apply(value, config, complaint);
}

}  // namespace hf
