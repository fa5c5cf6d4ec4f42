#include "cli/statistics_files.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/failure.hpp"
#include "core/size.hpp"

namespace hf::cli {
namespace {

// Ten times what the library can write.
constexpr std::size_t max_file_bytes = MiB;

nlohmann::json parse(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::strerror(errno));
  std::string text;
  for (std::array<char, 16 * KiB> part{}; file.read(part.data(), part.size()).gcount() != 0;) {
    text.append(part.data(), static_cast<std::size_t>(file.gcount()));
    if (text.size() > max_file_bytes) throw std::runtime_error("it is over 1 MiB, too large for a statistics file");
  }
  if (text.empty()) throw std::runtime_error("it is empty");
  auto json = nlohmann::json::parse(text, nullptr, false);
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

// A key that a file lacks was added after the file was written.
std::uint64_t count_at(const nlohmann::json& object, std::string_view key) {
  const auto found = object.find(key);
  if (found == object.end()) return 0;
  if (!found->is_number_unsigned()) throw std::runtime_error(fmt::format("its \"{}\" is not a count", key));
  return found->get<std::uint64_t>();
}

}  // namespace

void JobStatistics::add_file(const std::filesystem::path& path) {
  JobStatistics one;
  try {
    const nlohmann::json json = parse(path);
    one.processes_ = 1;
    one.pid_ = count_at(json, "pid");
    one.program_ = json.at("program");
    for (const Space space : spaces) {
      const nlohmann::json& object = json.at(space_names[space]);
      one.policies_[space] = printable(first(object.at("policy").get<std::string>(), 64));
      for (const CounterKey& key : counter_keys) one.counts_[space][key.counter] = count_at(object, key.name);
      const auto by_node = object.value("measured_bytes_by_node", std::vector<std::uint64_t>());
      std::copy_n(by_node.begin(), std::min(by_node.size(), counted_nodes), one.bytes_by_node_[space].begin());
    }
    for (const auto& rule : json.at("rules")) one.rules_.push_back({rule.at("text"), count_at(rule, "matches")});
    one.notes_ = json.at("notes");
    one.hosts_.insert(json.value("hostname", ""));
    one.launched_ranks_ = count_at(json, "ranks");
    for (const Space space : spaces) {
      if (json.contains("rank"))
        one.peaks_by_rank_[count_at(json, "rank")][space] = one.counts_[space][Counter::peak_bytes];
    }
  } catch (const nlohmann::json::exception& error) {
    throw Failure(1, "cannot read {}: it is damaged ({})", printable(path.string()), printable(error.what()));
  } catch (const std::runtime_error& error) {
    throw Failure(1, "cannot read {}: {}", printable(path.string()), error.what());
  }
  add(one);
}

void JobStatistics::add_finished_files(const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    try {
      if (entry.path().extension() == ".json") add_file(entry.path());
    } catch (const Failure&) {
      continue;
    }
  }
}

void JobStatistics::add(const JobStatistics& other) {
  if (processes_++ == 0) {
    *this = other;
    return;
  }
  if (program_ != other.program_) program_ = "several programs";
  for (const Space space : spaces) {
    if (policies_[space] != other.policies_[space]) policies_[space] = "mixed";
    for (const CounterKey& key : counter_keys) {
      std::uint64_t& total = counts_[space][key.counter];
      const std::uint64_t value = other.counts_[space][key.counter];
      const bool is_peak = key.counter == Counter::peak_bytes || key.counter == Counter::mapped_peak_bytes;
      total = is_peak ? std::max(total, value) : total + value;
    }
    for (std::size_t node = 0; node < counted_nodes; ++node)
      bytes_by_node_[space][node] += other.bytes_by_node_[space][node];
  }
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
  for (const std::string& note : other.notes_) {
    if (std::ranges::find(notes_, note) == notes_.end()) notes_.push_back(note);
  }
}

std::string JobStatistics::ranks_text() const {
  if (std::max<std::uint64_t>(peaks_by_rank_.size(), launched_ranks_) < 2) return "";
  std::string text = fmt::format("  ranks: {} of {}, on {} {}\n", grouped(peaks_by_rank_.size()),
                                 grouped(std::max<std::uint64_t>(launched_ranks_, peaks_by_rank_.size())),
                                 grouped(hosts_.size()), hosts_.size() == 1 ? "host" : "hosts");
  for (const Space space : spaces) {
    if (peaks_by_rank_.size() < 2 || counts_[space][Counter::peak_bytes] == 0) continue;
    const auto [low, high] =
        std::ranges::minmax_element(peaks_by_rank_, {}, [&](const auto& rank) { return rank.second[space]; });
    text += fmt::format("    {} peak from {} (rank {}) to {} (rank {})\n", space_names[space],
                        bytes_text(low->second[space]), low->first, bytes_text(high->second[space]), high->first);
  }
  return text;
}

std::string JobStatistics::summary() const {
  std::vector<RuleCount> rules;
  for (const RuleTotal& rule : rules_) rules.push_back({rule.text, rule.matches});
  const std::vector<std::string_view> notes(notes_.begin(), notes_.end());
  std::vector<char> buffer(statistics_text_bytes + 2 * KiB * (rules.size() + notes.size()));
  Writer out(buffer);
  write_summary({.program = program_,
                 .hostname = {},
                 .pid = pid_,
                 .processes = processes_,
                 .policies = {policies_[Space::host], policies_[Space::device], policies_[Space::pinned]},
                 .counts = counts_,
                 .bytes_by_node = bytes_by_node_,
                 .rules = rules,
                 .notes = notes},
                out);
  return std::string(out.view()) + ranks_text();
}

std::vector<std::filesystem::path> statistics_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".json") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace hf::cli
