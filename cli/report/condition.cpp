#include "cli/report/condition.hpp"

#include "cli/failure.hpp"

namespace hf::cli {

Condition::Condition(std::string_view text) : text_(printable(text)) {
  std::string_view limit = text, name = trim(take_until(limit, ">"));
  for (const Space space : spaces) {
    if (const auto rest = after_name(name, space_names[space]); rest && !space_) {
      space_ = space;
      name = after(*rest, rest->find_first_not_of(".:"));
    }
  }
  const bool is_leak = is_any_of(name, {"leak", "leaks", "leaked", "leaked_bytes"}),
             allows_equal = !limit.starts_with('=');
  const auto size = parse_size(after(limit, allows_equal ? 0 : 1));
  if (!size || (!is_leak && !is_any_of(name, {"peak", "peak_bytes"}))) {
    throw Failure(usage_status,
                  "--fail-if {}: expected, in quotes, a condition such as 'peak>2G', 'leak>1M' or "
                  "'device.peak>20G'",
                  text_);
  }
  figure_ = is_leak ? Figure::leaked_bytes : Figure::peak_bytes;
  least_bytes_ = *size + (allows_equal && *size != unlimited ? 1 : 0);
}

std::vector<std::string> Condition::breaches(const Job& job) const {
  std::vector<std::string> lines;
  for (const Space space : spaces) {
    const std::uint64_t bytes = whole(job.totals[space][figure_]);
    if (space_.value_or(space) != space || bytes < least_bytes_) continue;
    lines.push_back(
        fmt::format("{} holds: {} {} is {}", text_, space_names[space], key_of(figure_).label, bytes_text(bytes)));
  }
  return lines;
}

}  // namespace hf::cli
