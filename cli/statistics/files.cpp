#include "cli/statistics/files.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "cli/common/runs.hpp"
#include "core/size.hpp"

namespace hf::cli {
namespace {

// Ten times what the library can write.
constexpr std::size_t max_file_bytes = MiB;

// A key that a file lacks was added after the file was written.
std::uint64_t count_at(const nlohmann::ordered_json& object, std::string_view key) {
  const auto found = object.find(key);
  if (found == object.end()) return 0;
  if (!found->is_number_unsigned()) throw std::runtime_error(fmt::format("its \"{}\" is not a count", key));
  return found->get<std::uint64_t>();
}

std::optional<std::uint64_t> count_if_there(const nlohmann::ordered_json& object, std::string_view key) {
  return object.contains(key) ? std::optional(count_at(object, key)) : std::nullopt;
}

ProcessPeak process_peak_in(const nlohmann::ordered_json& json) {
  ProcessPeak peak{json.value("hostname", ""),
                   count_if_there(json, "rank"),
                   {},
                   count_at(json, "start_unix_microseconds"),
                   count_at(json, "end_unix_microseconds"),
                   {count_at(json, "resident_peak_bytes"), count_if_there(json, "huge_bytes_at_peak")}};
  for (const BatchField& field : batch_fields) peak.job.*field.member = count_if_there(json, field.key);
  return peak;
}

}  // namespace

nlohmann::ordered_json read_statistics(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string text;
  for (std::array<char, 16 * KiB> part{}; file.read(part.data(), part.size()).gcount() != 0;) {
    text.append(part.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > max_file_bytes) throw std::runtime_error("it is over 1 MiB, too large for a statistics file");
  }
  if (text.empty()) throw std::runtime_error("it is empty");
  // Copying a value takes stack for each level.
  const auto is_shallow = [](int depth, nlohmann::json::parse_event_t, nlohmann::ordered_json&) { return depth < 16; };
  auto json = nlohmann::ordered_json::parse(text, is_shallow, false);
  if (json.is_discarded()) throw std::runtime_error("it is not JSON, or is cut short");
  if (!json.is_object() || !json.contains("format") || !json["format"].is_number_unsigned() || json["format"] == 0) {
    throw std::runtime_error("it is not a hugefirst statistics file");
  }
  if (json["format"] > statistics_format) {
    throw std::runtime_error(fmt::format("it has format {}, from a later hugefirst; this one reads up to {}",
                                         json["format"].dump(), statistics_format));
  }
  return json;
}

void JobStatistics::add_file(const std::filesystem::path& path) {
  try {
    const nlohmann::ordered_json json = read_statistics(path);
    // A report may have been saved among the files that it sums up.
    if (!json.contains("processes")) add_record(json);
  } catch (const nlohmann::json::exception& error) {
    throw Failure(1, "cannot read {}: it is damaged ({})", printable(path.string()), printable(error.what()));
  } catch (const std::runtime_error& error) {
    throw Failure(1, "cannot read {}: {}", printable(path.string()), error.what());
  }
}

void JobStatistics::add_record(const nlohmann::ordered_json& json) {
  JobStatistics one;
  one.processes_ = std::max<std::uint64_t>(count_at(json, "process_count"), 1);
  one.pid_ = count_at(json, "pid");
  one.program_ = json.at("program");
  Member member{one.program_, json.value("signal", ""), one.pid_, json.value("ending", "exited") == "exited",
                json.value("forked", false)};
  member.is_running = !member.has_exited && member.cause.empty() &&
                      is_running(json.value("hostname", ""), one.pid_, count_at(json, "start_ticks"));
  if (json.value("out_of_memory", false)) member.cause += member.cause.empty() ? "out of memory" : ", out of memory";
  for (const Space space : spaces) {
    const auto& object = json.at(space_names[space]);
    one.policies_[space] = printable(first(object.at("policy").get<std::string>(), 64));
    for (const CounterKey& key : counter_keys) one.counts_[space][key.counter] = count_at(object, key.name);
    const auto by_node = object.value("measured_bytes_by_node", std::vector<std::uint64_t>());
    std::copy_n(by_node.begin(), std::min(by_node.size(), counted_nodes), one.bytes_by_node_[space].begin());
    member.peak_bytes[space] = one.counts_[space][Counter::peak_bytes];
  }
  for (const auto& rule : json.at("rules")) one.rules_.push_back({rule.at("text"), count_at(rule, "matches")});
  for (const auto& row : json.value("plugin_rows", nlohmann::ordered_json::array()))
    one.plugin_rows_.push_back({row.at("label"), count_at(row, "value"), row.at("kind")});
  one.notes_ = json.at("notes");
  one.hosts_.insert(json.value("hostname", ""));
  one.launched_ranks_ = count_at(json, "ranks");
  if (json.contains("rank")) one.peaks_by_rank_[count_at(json, "rank")] = member.peak_bytes;
  one.members_ = {member};
  one.peaks_ = {process_peak_in(json)};
  if (json.contains("node_memory")) {
    NodeMemory& node = one.nodes_.emplace_back(node_memory_from_json(json["node_memory"]));
    node.hostname = one.peaks_[0].hostname;
    node.job_id = one.peaks_[0].job.job;
  }
  add(one);
}

void JobStatistics::add(const JobStatistics& other) {
  if (processes_ == 0) {
    *this = other;
    return;
  }
  processes_ += other.processes_;
  nodes_.insert(nodes_.end(), other.nodes_.begin(), other.nodes_.end());
  if (program_ != other.program_) program_ = "several programs";
  for (const Space space : spaces) {
    const bool has_more_shared = other.counts_[space][Counter::shared_bytes] > counts_[space][Counter::shared_bytes];
    if (policies_[space] != other.policies_[space]) policies_[space] = "mixed";
    for (const CounterKey& key : counter_keys) {
      std::uint64_t& total = counts_[space][key.counter];
      const std::uint64_t value = other.counts_[space][key.counter];
      const bool is_peak = key.counter == Counter::peak_bytes || key.counter == Counter::mapped_peak_bytes;
      if (key.counter == Counter::shared_bytes || key.counter == Counter::shared_huge_bytes) {
        total = has_more_shared ? value : total;
      } else {
        total = is_peak ? std::max(total, value) : total + value;
      }
    }
    for (std::size_t node = 0; node < counted_nodes; ++node)
      bytes_by_node_[space][node] += other.bytes_by_node_[space][node];
  }
  members_.insert(members_.end(), other.members_.begin(), other.members_.end());
  peaks_.insert(peaks_.end(), other.peaks_.begin(), other.peaks_.end());
  hosts_.insert(other.hosts_.begin(), other.hosts_.end());
  launched_ranks_ = std::max(launched_ranks_, other.launched_ranks_);
  for (const auto& [rank, peaks] : other.peaks_by_rank_) {
    for (const Space space : spaces) peaks_by_rank_[rank][space] = std::max(peaks_by_rank_[rank][space], peaks[space]);
  }
  // By position as well as text: a rule that is given twice never matches the second time.
  for (std::size_t i = 0; i < other.rules_.size(); ++i) {
    const RuleTotal& rule = other.rules_[i];
    const auto from = rules_.begin() + static_cast<std::ptrdiff_t>(std::min(i, rules_.size()));
    const auto known =
        std::find_if(from, rules_.end(), [&](const RuleTotal& total) { return total.text == rule.text; });
    if (known == rules_.end()) {
      rules_.push_back(rule);
    } else {
      known->matches += rule.matches;
    }
  }
  for (const RowTotal& row : other.plugin_rows_) {
    const auto known = std::ranges::find(plugin_rows_, row.label, &RowTotal::label);
    if (known == plugin_rows_.end()) {
      plugin_rows_.push_back(row);
    } else {
      known->value =
          (row.kind & HUGEFIRST_ROW_HIGHEST) != 0 ? std::max(known->value, row.value) : known->value + row.value;
    }
  }
  for (const std::string& note : other.notes_) {
    if (std::ranges::find(notes_, note) == notes_.end()) notes_.push_back(note);
  }
}

std::string JobStatistics::ranks_text() const {
  if (std::max<std::uint64_t>(peaks_by_rank_.size(), launched_ranks_) < 2) return "";
  std::string text = fmt::format("  ranks: {} of {}, on {} {}\n", grouped(peaks_by_rank_.size()),
                                 grouped(std::max<std::uint64_t>(launched_ranks_, peaks_by_rank_.size())),
                                 grouped(hosts_.size()), hosts_.size() == 1 ? "node" : "nodes");
  for (const Space space : spaces) {
    if (peaks_by_rank_.size() < 2 || counts_[space][Counter::peak_bytes] == 0) continue;
    const auto [low, high] =
        std::ranges::minmax_element(peaks_by_rank_, {}, [&](const auto& rank) { return rank.second[space]; });
    text += fmt::format("    {} peak from {} (rank {}) to {} (rank {})\n", space_names[space],
                        bytes_text(low->second[space]), low->first, bytes_text(high->second[space]), high->first);
  }
  return text;
}

// The largest first, since that is the one that ran out of memory.
std::string JobStatistics::unfinished_text() const {
  constexpr std::size_t max_named = 5;
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    // A pool ends its workers so.
    if (!members_[i].has_exited && !members_[i].is_running &&
        !(members_[i].is_forked && members_[i].cause == "SIGTERM"))
      order.push_back(i);
  }
  std::ranges::sort(order, std::greater(), [&](std::size_t i) {
    return std::pair(!members_[i].cause.empty() && members_[i].cause != "SIGTERM", peaks_[i].peak.bytes);
  });
  const auto running = std::ranges::count(members_, true, &Member::is_running);
  std::string text =
      running == 0 ? "" : fmt::format("  still running: {} {}\n", running, running == 1 ? "process" : "processes");
  for (const std::size_t i : std::span(order).first(std::min(order.size(), max_named))) {
    const ProcessPeak& peak = peaks_[i];
    text +=
        fmt::format("  did not exit: {}{} (pid {} on {}), {}\n", peak.rank ? fmt::format("rank {}, ", *peak.rank) : "",
                    printable(members_[i].program), members_[i].pid, printable(peak.hostname),
                    members_[i].cause.empty() ? "killed, or replaced by exec" : printable(members_[i].cause));
  }
  if (order.size() > max_named) text += fmt::format("  did not exit: {} more\n", grouped(order.size() - max_named));
  return text;
}

nlohmann::ordered_json JobStatistics::to_json() const {
  nlohmann::ordered_json json = {
      {"format", statistics_format}, {"program", program_}, {"resident", peaks_to_json(peaks_, nodes_)}};
  for (const Space space : spaces) {
    auto& object = json[std::string(space_names[space])] = {{"policy", policies_[space]}};
    for (const CounterKey& key : counter_keys) {
      if ((key.spaces & bit(space)) != 0) object[std::string(key.name)] = counts_[space][key.counter];
    }
    std::vector by_node(bytes_by_node_[space].begin(), bytes_by_node_[space].end());
    while (!by_node.empty() && by_node.back() == 0) by_node.pop_back();
    if (!by_node.empty()) object["measured_bytes_by_node"] = by_node;
  }
  json["rules"] = json["processes"] = nlohmann::ordered_json::array();
  for (const RuleTotal& rule : rules_) json["rules"].push_back({{"text", rule.text}, {"matches", rule.matches}});
  for (const RowTotal& row : plugin_rows_)
    json["plugin_rows"].push_back({{"label", row.label}, {"value", row.value}, {"kind", row.kind}});
  json["notes"] = notes_;
  for (std::size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    nlohmann::ordered_json process = {
        {"program", member.program}, {"pid", member.pid}, {"ending", member.has_exited ? "exited" : "unfinished"}};
    process["is_running"] = member.is_running;
    process.update(process_to_json(peaks_[i]));
    if (!member.cause.empty()) process["cause"] = member.cause;
    for (const Space space : spaces) process[std::string(space_names[space])]["peak_bytes"] = member.peak_bytes[space];
    json["processes"].push_back(std::move(process));
  }
  return json;
}

std::string JobStatistics::summary() const {
  const nlohmann::ordered_json peaks = peaks_to_json(peaks_, nodes_);
  const std::string opening = job_peak_text(peaks), lead = ranks_and_nodes_text(peaks) + unfinished_text();
  std::vector<RuleCount> rules;
  for (const RuleTotal& rule : rules_) rules.push_back({rule.text, rule.matches});
  std::vector<PluginRow> rows;
  for (const RowTotal& row : plugin_rows_) rows.push_back({row.label, row.value, row.kind});
  const std::vector<std::string_view> notes(notes_.begin(), notes_.end());
  std::vector<char> buffer(statistics_text_bytes + 2 * KiB * (rules.size() + rows.size() + notes.size()));
  Writer out(buffer);
  write_summary({.program = program_,
                 .hostname = {},
                 .pid = pid_,
                 .processes = processes_,
                 .resident = peak_in(peaks),
                 .opening = opening,
                 .lead = lead,
                 .policies = {policies_[Space::host], policies_[Space::device], policies_[Space::pinned]},
                 .counts = counts_,
                 .bytes_by_node = bytes_by_node_,
                 .rules = rules,
                 .plugin_rows = rows,
                 .notes = notes},
                out);
  return std::string(out.view()) + ranks_text();
}

std::vector<std::size_t> runs_of_statistics(std::span<const std::filesystem::path> files) {
  std::vector<RunMember> members(files.size());
  for (std::size_t i = 0; i < files.size(); ++i) {
    try {
      const nlohmann::ordered_json json = read_statistics(files[i]);
      const ProcessPeak peak = process_peak_in(json);
      members[i] = {peak.hostname, json.value("run", ""), peak.rank, peak.job, 0, 0, peak.start_microseconds, [peak] {
                      return peak.end_microseconds;
                    }};
    } catch (const std::exception&) {
      // It is among the latest, whose report says what is wrong with it.
      members[i].start_microseconds = UINT64_MAX;
    }
  }
  return number_runs(members);
}

std::vector<std::filesystem::path> statistics_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  if (files.empty()) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(
             folder, std::filesystem::directory_options::skip_permission_denied)) {
      if (entry.path().extension() == ".json") files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace hf::cli
