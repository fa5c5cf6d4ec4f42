#include "core/rule.hpp"

#include <algorithm>

namespace hf {
namespace {

constexpr std::string_view bad_policy = "policy takes " HF_POLICY_SPELLINGS;

using Problem = std::optional<std::string_view>;

struct Term {
  std::string_view key, comparison, value;
};

bool is_quote(char letter) noexcept { return letter == '"' || letter == '\''; }

std::string_view take_while(std::string_view& rest, std::string_view letters) noexcept {
  rest = trim(rest);
  const std::string_view part = first(rest, rest.find_first_not_of(letters));
  rest = after(rest, part.size());
  return part;
}

// A value that goes on after a blank: the unit of "64 MiB", the second half of "huge_only | low_band_width".
std::string_view extend_value(std::string_view value, std::string_view& rest) noexcept {
  while (true) {
    std::string_view ahead = rest;
    const auto word = take_word(ahead);
    if (!word || word->empty()) return value;
    const std::string_view joined(value.data(), word->data() + word->size());
    if (!value.ends_with('|') && !word->starts_with('|') && !parse_size(joined)) return value;
    value = joined;
    rest = ahead;
  }
}

Problem take_term(std::string_view& rest, Term& term) noexcept {
  term.key = first(rest, rest.find_first_of("<>=! \t\r\n"));
  rest = after(rest, term.key.size());
  term.comparison = take_while(rest, "<>=!");
  if (term.comparison == "==") term.comparison = "=";
  if (term.comparison.empty()) return "expected a term such as space=host, size>=64M or policy=huge_only";
  const auto word = take_word(rest);
  if (!word) return "a quote is not closed";
  if (word->empty()) return "a value is missing";
  term.value = extend_value(*word, rest);
  if (term.value.ends_with(',')) term.value.remove_suffix(1);
  return std::nullopt;
}

Problem set_spaces(std::string_view list, Match& match) noexcept {
  if (same_name(list, "shared")) {
    match.spaces = match.spaces == every_space ? shared_memory_bit : 0;
    return std::nullopt;
  }
  std::uint32_t named = 0;
  do {
    const std::string_view name = trim(take_until(list, ",|"));
    const auto* const space = std::ranges::find_if(spaces, [&](Space s) { return same_name(name, space_names[s]); });
    if (space == spaces.end()) return "space takes host, device or pinned, or shared alone";
    named |= bit(*space);
  } while (!list.empty());
  match.spaces &= named;
  return std::nullopt;
}

Problem set_size(const Term& term, Match& match) noexcept {
  std::string_view high_text = term.value;
  const std::string_view low_text = take_until(high_text, "-");
  const bool is_range = low_text.size() != term.value.size();
  const auto low = parse_size(low_text);
  const auto high = is_range ? parse_size(high_text) : low;
  if (!low || !high || *high > max_block_bytes || (is_range && term.comparison != "=")) {
    return "size takes a size such as 64M, or with = a range such as 1M-64M";
  }
  const std::string_view comparison = term.comparison;
  if (comparison != "=" && comparison != ">" && comparison != ">=" && comparison != "<" && comparison != "<=") {
    return "size is compared with =, <, <=, > or >=";
  }
  if (comparison == "<" && *high == 0) return "no size is below 0";
  if (!comparison.starts_with('<')) match.min_bytes = std::max(match.min_bytes, *low + (comparison == ">" ? 1 : 0));
  if (!comparison.starts_with('>')) match.max_bytes = std::min(match.max_bytes, *high - (comparison == "<" ? 1 : 0));
  return std::nullopt;
}

Problem set_condition(const Term& term, Match& match) noexcept {
  if (same_name(term.key, "size")) return set_size(term, match);
  if (!is_any_of(term.key, {"space", "device", "caller", "program"}))
    return "unknown term; the conditions are space, size, device, caller and program";
  if (term.comparison != "=") return "only size can be compared with anything but =";
  if (same_name(term.key, "space")) return set_spaces(term.value, match);
  if (same_name(term.key, "caller")) {
    if (!match.caller.empty()) return "caller is given twice";
    match.caller = term.value;
    return std::nullopt;
  }
  if (same_name(term.key, "program")) {
    if (!match.program.empty()) return "program is given twice";
    match.program = term.value;
    return std::nullopt;
  }
  const auto ordinal = parse_number(term.value);
  if (!ordinal || *ordinal > INT16_MAX) return "device takes a CUDA ordinal such as 0";
  if (match.device >= 0) return "device is given twice";
  match.device = static_cast<std::int32_t>(*ordinal);
  return std::nullopt;
}

template <class Apply>
std::optional<SyntaxError> parse_terms(std::string_view text, const Match& match, Apply apply) noexcept {
  for (text = trim(text); !text.empty(); text = trim(text)) {
    const std::string_view at = text;
    Term term;
    Problem problem = take_term(text, term);
    if (!problem) problem = apply(term);
    const bool impossible =
        match.spaces == 0 || match.min_bytes > match.max_bytes || (match.spaces == HUGEFIRST_HOST && match.device >= 0);
    if (!problem && match.spaces == shared_memory_bit && (match.device >= 0 || !match.caller.empty()))
      problem = "shared memory is chosen only by size and program";
    if (!problem && impossible) problem = "no allocation can meet this condition and the earlier ones";
    if (problem) return SyntaxError{*problem, trim(first(at, static_cast<std::size_t>(text.data() - at.data())))};
  }
  return std::nullopt;
}

}  // namespace

std::optional<SyntaxError> parse_match(std::string_view text, Match& match) noexcept {
  return parse_terms(text, match, [&](const Term& term) {
    const Problem problem = set_condition(term, match);
    return match.spaces == shared_memory_bit ? "no hook sees shared memory" : problem;
  });
}

std::optional<SyntaxError> parse_rule(std::string_view text, Rule& rule) noexcept {
  rule = {.match = {}, .policy = {}, .settle = {}, .placement = {}, .text = trim(text)};
  std::string_view policy_text, settle_text, numa_text;
  const auto error = parse_terms(text, rule.match, [&](const Term& term) -> Problem {
    const std::string_view value = term.comparison == "=" ? term.value : "";
    if (same_name(term.key, "policy")) {
      if (rule.policy) return "policy is given twice; separate rules with ;";
      rule.policy = parse_policy(policy_text = value);
      return rule.policy ? Problem() : bad_policy;
    }
    if (same_name(term.key, "numa")) {
      if (rule.placement.is_chosen()) return "numa is given twice; separate rules with ;";
      rule.placement = parse_placement(numa_text = value).value_or(Placement{});
      return rule.placement.is_chosen() ? Problem() : "numa takes local, interleave or the number of a node";
    }
    if (!same_name(term.key, "settle")) return set_condition(term, rule.match);
    if (rule.settle) return "settle is given twice; separate rules with ;";
    rule.settle = parse_settle(settle_text = value);
    return rule.settle ? Problem() : "settle takes pageable, lock or pin";
  });
  if (error) return error;
  if (!rule.policy && !rule.settle && !rule.placement.is_chosen())
    return SyntaxError{"the rule needs a policy=, a settle= or a numa=", after(rule.text, rule.text.size())};
  if (rule.settle && (!rule.match.admits_host() || rule.match.max_bytes <= MiB)) {
    return SyntaxError{"only host blocks above 1 MiB are settled", settle_text};
  }
  const bool admits_pages = rule.match.admits_host() || (rule.match.spaces & HUGEFIRST_PINNED) != 0;
  if (rule.placement.is_chosen() && (!admits_pages || rule.match.max_bytes <= MiB))
    return SyntaxError{"only host and pinned blocks above 1 MiB are placed on nodes", numa_text};
  // Otherwise it would be the first match for device requests too, and shield them from later rules.
  if (!rule.policy) rule.match.spaces &= rule.settle ? HUGEFIRST_HOST : HUGEFIRST_HOST | HUGEFIRST_PINNED;
  if (!rule.policy && !rule.settle) rule.match.min_bytes = std::max(rule.match.min_bytes, MiB + 1);
  if (rule.policy && rule.policy->is_off() && rule.match.admits_host()) {
    return SyntaxError{"a rule cannot turn host memory off; add space=device or space=pinned", policy_text};
  }
  return std::nullopt;
}

std::string_view take_entry(std::string_view& rest) noexcept {
  rest = after(rest, rest.find_first_not_of("; \t\r\n"));
  std::size_t end = 0;
  for (char quote = 0; end < rest.size() && (quote != 0 || rest[end] != ';'); ++end) {
    const bool starts_word = end == 0 || rest[end - 1] == '=' || blanks.find(rest[end - 1]) != std::string_view::npos;
    if (quote == rest[end]) {
      quote = 0;
    } else if (quote == 0 && starts_word && is_quote(rest[end])) {
      quote = rest[end];
    }
  }
  const std::string_view entry = trim(first(rest, end));
  rest = after(rest, end);
  return entry;
}

std::optional<std::string_view> take_word(std::string_view& rest) noexcept {
  rest = trim(rest);
  if (rest.empty() || !is_quote(rest[0])) return take_until(rest, blanks);
  const std::size_t close = rest.find(rest[0], 1);
  if (close == std::string_view::npos) return std::nullopt;
  const std::string_view word = after(first(rest, close), 1);
  rest = after(rest, close + 1);
  return word;
}

bool check_rules(std::string_view list, Writer& complaint) noexcept {
  std::size_t number = 0;
  for (std::string_view text; !(text = take_entry(list)).empty();) {
    if (++number > max_rules) {
      complaint("there are more than ", max_rules, " rules");
      return false;
    }
    Rule rule;
    if (const auto error = parse_rule(text, rule)) {
      complaint("rule ", number, " \"", Printable{text}, "\", column ", error->at.data() - text.data() + 1);
      if (!error->at.empty()) complaint(" (", Printable{error->at}, ')');
      complaint(": ", error->problem);
      return false;
    }
  }
  return true;
}

}  // namespace hf
