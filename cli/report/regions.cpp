#include "cli/report/regions.hpp"

#include "cli/common/failure.hpp"
#include "cli/common/table.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_region_spans = 20'000;

Json change_to_json(RegionChange change) {
  return {{"peak_bytes", change.peak_bytes}, {"growth_bytes", change.growth_bytes}};
}

std::string signed_bytes_text(std::int64_t bytes) {
  const auto size = static_cast<std::uint64_t>(bytes);
  return bytes < 0 ? '-' + bytes_text(-size) : '+' + bytes_text(size);
}

std::uint64_t peak_of_region(const Json& region) {
  std::uint64_t bytes = region["host"]["peak_bytes"];
  for (const Json& gpu : region["gpus"]) bytes += gpu["peak_bytes"].get<std::uint64_t>();
  return region["unfinished"] != 0 ? UINT64_MAX : bytes;
}

}  // namespace

Json regions_to_json(const Job& job) {
  struct Named {
    RegionTotal total;
    std::uint64_t first = UINT64_MAX;
    Json spans = Json::array();
  };
  std::map<std::string, Named> by_name;
  for (std::size_t i = 0, spans = 0; i < job.processes.size(); ++i) {
    const std::uint64_t delay = job.processes[i].delay_microseconds;
    for (const auto& [name, own] : job.processes[i].analysis.regions) {
      auto& [total, first, list] = by_name[name];
      total.count += own.count;
      total.unfinished += own.unfinished;
      total.microseconds += own.microseconds;
      RegionTotal::add(total.host, own.host);
      for (const auto& [device, change] : own.gpus) RegionTotal::add(total.gpus[device], change);
      for (const auto& [from, to] : own.spans) {
        first = std::min(first, delay + from);
        if (list.empty() || ++spans < max_region_spans)
          list.push_back(Json::array({i, seconds(delay + from), seconds(delay + to)}));
      }
    }
  }
  std::multimap<std::uint64_t, Json> by_time;
  for (auto& [name, named] : by_name) {
    const RegionTotal& total = named.total;
    Json gpus = Json::array();
    for (const auto& [device, change] : total.gpus) gpus.emplace_back(change_to_json(change))["device"] = device;
    by_time.emplace(named.first, Json{{"name", name},
                                      {"count", total.count},
                                      {"unfinished", total.unfinished},
                                      {"seconds", seconds(total.microseconds)},
                                      {"host", change_to_json(total.host)},
                                      {"gpus", std::move(gpus)},
                                      {"spans", std::move(named.spans)}});
  }
  Json list = Json::array();
  for (auto& [first, region] : by_time) list.push_back(std::move(region));
  return list;
}

std::string regions_text(const Json& regions, std::size_t most) {
  if (regions.empty()) return "";
  std::vector<const Json*> shown;
  for (const Json& region : regions) shown.push_back(&region);
  std::ranges::stable_sort(shown, std::greater(), [](const Json* region) { return peak_of_region(*region); });
  shown.resize(std::min(shown.size(), most));
  std::ranges::sort(shown);
  std::vector<Row> rows = {{"", "times", "seconds", "peak", "growth"}};
  for (const Json* const each : shown) {
    const Json& region = *each;
    const bool has_figures = region["count"] != region["unfinished"];
    rows.push_back(
        {printable(cut_short(region["name"].get<std::string>())) + (region["unfinished"] != 0 ? " (not ended)" : ""),
         grouped(region["count"]), fmt::format("{:.3f}", region["seconds"].get<double>()),
         has_figures ? bytes_text(region["host"]["peak_bytes"]) : "",
         has_figures ? signed_bytes_text(region["host"]["growth_bytes"]) : ""});
    for (const Json& gpu : region["gpus"])
      rows.push_back({"  on GPU " + gpu["device"].dump(), "", "", bytes_text(gpu["peak_bytes"]),
                      signed_bytes_text(gpu["growth_bytes"])});
  }
  return fmt::format(
      "\nRegions{}\n{}",
      shown.size() < regions.size() ? fmt::format(", the largest {} of {}", shown.size(), grouped(regions.size())) : "",
      table_text(rows));
}

}  // namespace hf::cli
