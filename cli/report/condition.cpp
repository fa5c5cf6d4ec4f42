#include "cli/report/condition.hpp"

#include "cli/common/failure.hpp"
#include "cli/report/document.hpp"

namespace hf::cli {

Condition::Condition(std::string_view text) : text_(printable(text)) {
  std::string_view limit = text, name = trim(take_until(limit, ">"));
  is_resident_ = is_any_of(name, {"resident", "resident.peak", "resident.peak_bytes", "rss"});
  is_job_ = is_any_of(name, {"job", "job.peak", "job.peak_bytes"});
  is_resident_ = is_resident_ || is_job_;
  for (const Space space : traced_spaces) {
    if (const auto rest = after_name(name, traced_names[space]); rest && !space_) {
      space_ = space;
      name = after(*rest, rest->find_first_not_of(".:"));
    }
  }
  const bool is_leak = is_any_of(name, {"leak", "leaks", "leaked", "leaked_bytes"}),
             allows_equal = !limit.starts_with('=');
  const auto size = parse_size(after(limit, allows_equal ? 0 : 1));
  if (!size || (!is_leak && !is_resident_ && !is_any_of(name, {"peak", "peak_bytes"}))) {
    throw Failure(usage_status,
                  "--fail-if {}: expected, in quotes, a condition such as 'resident>4G', 'peak>2G', 'leak>1M' or "
                  "'device.peak>20G'",
                  text_);
  }
  figure_ = is_leak ? Figure::leaked_bytes : Figure::peak_bytes;
  least_bytes_ = *size + (allows_equal && *size != unlimited ? 1 : 0);
}

std::vector<std::string> Condition::breaches(const Job& job) const {
  std::vector<std::string> lines;
  if (is_resident_) {
    const std::uint64_t largest = job.largest().peak_resident_bytes;
    if (largest == 0) throw Failure(1, "--fail-if {}: the trace has no measurement of resident memory", text_);
    const Json resident = resident_to_json(job);
    for (const Json& node : resident["nodes"]) {
      if ((node["is_measured"] || is_job_) && node["peak_bytes"] >= least_bytes_) {
        lines.push_back(fmt::format("{} holds: the job held {}{} on {}", text_, node["is_measured"] ? "" : "at most ",
                                    bytes_text(node["peak_bytes"]), printable(node["hostname"].get<std::string>())));
      }
    }
    if (!is_job_ && largest >= least_bytes_)
      lines.push_back(fmt::format("{} holds: the resident peak is {}", text_, bytes_text(largest)));
    return lines;
  }
  for (const Space space : traced_spaces) {
    const std::uint64_t bytes = whole(job.totals[space][figure_]);
    if ((space_ ? space != *space_ : space == mapped_space) || bytes < least_bytes_) continue;
    lines.push_back(
        fmt::format("{} holds: {} {} is {}", text_, traced_names[space], key_of(figure_).label, bytes_text(bytes)));
  }
  return lines;
}

std::optional<std::string> Condition::warning(const Job& job) const {
  const std::uint64_t resident = job.largest().peak_resident_bytes;
  if (is_resident_ && !is_job_ && job.nodes.empty() && resident < least_bytes_ &&
      resident_together(job) >= least_bytes_) {
    return fmt::format("{} judges the largest process; together they had up to {}", text_,
                       bytes_text(resident_together(job)));
  }
  const std::uint64_t seen =
      whole(job.totals[Space::host][Figure::peak_bytes] + job.totals[Space::pinned][Figure::peak_bytes]);
  if (is_resident_ || space_ || figure_ != Figure::peak_bytes || resident < seen + seen / 2 + 32 * MiB)
    return std::nullopt;
  return fmt::format(
      "{} sees {} of a resident peak of {}, and nothing that is mapped outside malloc; 'resident>SIZE' judges it all",
      text_, bytes_text(seen), bytes_text(resident));
}

}  // namespace hf::cli
