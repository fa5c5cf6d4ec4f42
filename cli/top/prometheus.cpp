#include "cli/top/prometheus.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace hf::cli {
namespace {

// The format wants UTF-8, and has only these three escapes.
std::string label_value(std::string_view text) {
  std::string value;
  for (const char letter : nlohmann::json::parse(Text<512>(JsonString{first(text, 64)}).view()).get<std::string>()) {
    value += letter == '\n' ? "\\n" : letter == '"' ? "\\\"" : letter == '\\' ? "\\\\" : std::string(1, letter);
  }
  return value;
}

std::string labels_of(const LiveProcess& process) {
  return fmt::format(R"(pid="{}",program="{}"{})", process.pid, label_value(process.program),
                     process.rank ? fmt::format(R"(,rank="{}")", *process.rank) : "");
}

std::string heading(std::string_view name, std::string_view help) {
  return fmt::format("# HELP hugefirst_{0} {1}\n# TYPE hugefirst_{0} {2}\n", name, help,
                     name.ends_with("_total") ? "counter" : "gauge");
}

struct Metric {
  std::string_view name, help;
  std::optional<double> (*value)(const LiveSpace&);
};

template <Counter counter>
std::optional<double> counted(const LiveSpace& space) {
  return static_cast<double>(space.counts[counter]);
}

template <std::uint64_t LiveSpace::*member>
std::optional<double> if_limited(const LiveSpace& space) {
  return space.budget_limit_bytes != 0 ? std::optional(static_cast<double>(space.*member)) : std::nullopt;
}

constexpr std::array metrics = {
    Metric{"live_bytes", "Bytes in live blocks.", counted<Counter::live_bytes>},
    Metric{"peak_bytes", "The most bytes that have been in live blocks.", counted<Counter::peak_bytes>},
    Metric{"huge_ratio", "The share that is on huge pages, as the kernel measures it.",
           [](const LiveSpace& space) { return space.huge_share; }},
    Metric{"allocations_total", "Successful calls.", counted<Counter::allocations>},
    Metric{"fallbacks_total", "Blocks that asked for huge pages and did not get them.", counted<Counter::fallbacks>},
    Metric{"failures_total", "Calls that failed.", counted<Counter::failures>},
    Metric{"cache_hits_total", "Blocks that came from a cache or had reused pages.", counted<Counter::cache_hits>},
    Metric{"budget_used_bytes", "Bytes charged against the limit.", if_limited<&LiveSpace::budget_used_bytes>},
    Metric{"budget_limit_bytes", "The limit; for devices, the sum over the GPUs in use.",
           if_limited<&LiveSpace::budget_limit_bytes>},
};

struct ProcessMetric {
  std::string_view name, help;
  std::optional<double> (*value)(const LiveProcess&);
};

constexpr std::array process_metrics = {
    ProcessMetric{
        "resident_bytes", "Resident host memory.",
        [](const LiveProcess& process) { return std::optional(static_cast<double>(process.resident_bytes)); }},
    ProcessMetric{"resident_peak_bytes", "The most host memory that has been resident.",
                  [](const LiveProcess& process) { return std::optional(static_cast<double>(process.peak.bytes)); }},
    ProcessMetric{"huge_at_peak_bytes", "How much of that was on huge pages.",
                  [](const LiveProcess& process) { return std::optional<double>(process.peak.huge_bytes); }},
    ProcessMetric{"mapped_bytes", "Writable private memory that does not come from malloc, touched or not.",
                  [](const LiveProcess& process) {
                    return process.mapped_peak_bytes != 0 ? std::optional(static_cast<double>(process.mapped_bytes))
                                                          : std::nullopt;
                  }},
    ProcessMetric{"mapped_huge_ratio", "The share of its resident part that is on huge pages.",
                  [](const LiveProcess& process) { return process.mapped_huge_share; }},
};

}  // namespace

std::string prometheus_text(const LiveNode& node, const std::vector<LiveProcess>& processes) {
  std::string text;
  const auto add = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    text += heading(name, help) + fmt::format("hugefirst_{} {}\n", name, value);
  };
  add("node_bytes", "What these processes and their descendants hold, with each page once and without file cache.",
      node.bytes);
  add("node_peak_bytes", "The most that they have been seen to hold.", node.peak_bytes);
  add("node_shared_bytes", "Their shared memory.", node.shared_bytes);
  add("node_shared_huge_bytes", "How much of that is on huge pages.", node.shared_huge_bytes);
  add("node_page_table_bytes", "Their page tables.", node.page_table_bytes);
  add("processes", "Processes that show live statistics.", processes.size());
  for (const ProcessMetric& metric : process_metrics) {
    text += heading(metric.name, metric.help);
    for (const LiveProcess& process : processes) {
      if (const auto value = metric.value(process))
        text += fmt::format("hugefirst_{}{{{}}} {}\n", metric.name, labels_of(process), *value);
    }
  }
  for (const Metric& metric : metrics) {
    text += heading(metric.name, metric.help);
    for (const LiveProcess& process : processes) {
      for (const Space space : spaces) {
        const auto value =
            is_worth_showing(space, process.spaces[space].counts) ? metric.value(process.spaces[space]) : std::nullopt;
        if (value)
          text += fmt::format("hugefirst_{}{{{},space=\"{}\"}} {}\n", metric.name, labels_of(process),
                              space_names[space], *value);
      }
    }
  }
  return text;
}

}  // namespace hf::cli
