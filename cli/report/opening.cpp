#include "cli/report/opening.hpp"

#include <set>
#include "cli/common/endings.hpp"
#include "cli/job/kills.hpp"
#include "cli/statistics/resident_peaks.hpp"
#include "cli/trace/job_peak.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_told = 3, max_other_processes = 256;

// One that may not be looked into is taken for untraced, until its trace turns up.
bool is_untraced(const Job& job, const SeenProcess& seen) {
  return seen.is_untraced && std::ranges::none_of(job.processes, [&](const Process& process) {
           return process.seen == &seen && (process.identity.program.starts_with(seen.program) ||
                                            (process.ending == Ending::exited && !process.wait_status));
         });
}

void add_cause(Json& json, std::optional<int> wait_status, const NodeRecord* node, std::uint64_t end_microseconds) {
  if (!wait_status || !WIFSIGNALED(*wait_status)) return;
  json["signal"] = ending_text(*wait_status);
  json["is_sudden"] = is_sudden_death(*wait_status);
  if (node != nullptr && is_by_sigkill(*wait_status))
    json["out_of_memory"] = is_near_a_kill(node->out_of_memory_microseconds, end_microseconds);
}

Json other_processes(const Job& job) {
  Json list = Json::array();
  const auto add = [&](const SeenProcess& seen, const std::string& hostname) -> Json& {
    const std::uint64_t start = saturating_minus(seen.start_microseconds, job.start_microseconds);
    return list.emplace_back(
        Json{{"program", seen.program},
             {"command", seen.command},
             {"pid", seen.pid},
             {"parent_pid", seen.parent_pid},
             {"hostname", hostname},
             {"rank", nullptr},
             {"is_untraced", is_untraced(job, seen)},
             {"start_seconds", seconds(start)},
             {"seconds", seconds(saturating_minus(seen.last_microseconds, seen.start_microseconds))},
             {"peak_resident_bytes", seen.peak_bytes}});
  };
  std::set<const SeenProcess*> listed;
  for (const auto& [index, ending] :
       std::span(job.lost_children).first(std::min(job.lost_children.size(), max_other_processes))) {
    const Process& parent = job.processes[index];
    SeenProcess child;
    child.pid = ending.pid;
    child.parent_pid = parent.identity.pid;
    child.program = "a child of " + parent.identity.program;
    child.start_microseconds = parent.identity.start_microseconds + ending.microseconds;
    for (const SeenProcess& seen : parent.node != nullptr ? parent.node->processes : std::span<const SeenProcess>()) {
      if (seen.pid == child.pid && seen.parent_pid == child.parent_pid) child = seen, listed.insert(&seen);
    }
    child.last_microseconds = parent.identity.start_microseconds + ending.microseconds;
    add_cause(add(child, parent.identity.hostname), ending.wait_status, parent.node, child.last_microseconds);
  }
  for (const Process& process : job.processes) {
    if (process.seen != nullptr && !is_untraced(job, *process.seen)) listed.insert(process.seen);
  }
  for (const auto& node : job.nodes) {
    for (const SeenProcess& seen : node->processes) {
      const bool is_in_peak = std::ranges::count(node->peak.processes, seen.pid, &ProcessShare::pid) != 0;
      if (!listed.contains(&seen) && (seen.is_untraced || is_in_peak)) add(seen, node->hostname);
    }
  }
  return list;
}

double end_of(const Json& process) { return process["start_seconds"].get<double>() + process["seconds"].get<double>(); }

std::string death_text(const Json& process, bool is_near_limit) {
  const std::string name = process_name(process), when = fmt::format("at {:.2f} s", end_of(process));
  const std::uint64_t peak = process["peak_resident_bytes"];
  const std::string size = peak == 0 ? "" : ", with a resident peak of " + bytes_text(peak);
  if (process.value("out_of_memory", false))
    return fmt::format("{} was killed by the kernel {}, for lack of memory{}.", name, when, size);
  if (!process.contains("signal")) {
    return fmt::format(
        "{} was last seen {}{}, and nothing saw how it ended.{}", name, when, size,
        is_near_limit ? " The job was at its limit, so it was most likely killed for lack of memory." : "");
  }
  return fmt::format("{} was killed by {} {}{}.{}", name, process["signal"].get<std::string>(), when, size,
                     process.contains("out_of_memory") ? " The kernel had not run out of memory." : "");
}

// The likeliest cause first. A worker that its parent dismissed is no news.
std::vector<const Json*> deaths_in(const Json& document) {
  std::set<std::pair<std::string, std::uint64_t>> traced;
  for (const Json& process : document["processes"]) traced.emplace(process["hostname"], process["pid"]);
  std::vector<const Json*> deaths;
  for (const char* const list : {"processes", "other_processes"}) {
    for (const Json& process : document[list]) {
      const bool has_parent = traced.contains({process["hostname"], process["parent_pid"]});
      const bool has_vanished = process.value("ending", "") == "unfinished" && !process["is_running"] &&
                                document["to_seconds"].get<double>() + 1e-3 >= end_of(process) &&
                                !process.contains("signal");
      if (process.value("is_sudden", false) || process.value("out_of_memory", false) ||
          (!has_parent && (process.contains("signal") || has_vanished))) {
        deaths.push_back(&process);
      }
    }
  }
  std::ranges::stable_sort(deaths, std::greater(), [](const Json* process) {
    return std::tuple(process->value("out_of_memory", false), process->value("is_sudden", false),
                      (*process)["peak_resident_bytes"].get<std::uint64_t>());
  });
  return deaths;
}

std::string peak_sentence(const Json& node, std::size_t nodes) {
  const std::string where = "on " + node["hostname"].get<std::string>() +
                            (nodes > 1 ? fmt::format(", the highest of its {} nodes", nodes) : "");
  if (!node["is_measured"]) {
    return fmt::format(
        "The job held at most {} {}. That counts shared pages in each process; under hugefirst trace or run they count "
        "once.",
        bytes_text(node["peak_bytes"]), where);
  }
  return fmt::format("The job held up to {} {}{}.", bytes_text(node["peak_bytes"]), where,
                     node["limit_bytes"] == 0 ? "" : ", and " + limit_text(node));
}

void add_already_resident(const Job& job, Json& document, std::vector<std::string>& sentences) {
  std::map<std::string, std::uint64_t> parts;
  for (const auto& node : job.nodes) {
    for (const auto& [kind, bytes] : node->already_resident) parts[kind] += bytes;
  }
  if (parts.empty()) return;
  document["resident"]["already_resident"] = parts;
  std::vector<std::string> texts;
  for (const auto& [kind, label] :
       {std::pair("malloc", "malloc blocks"),
        {"heap_and_mappings", parts.contains("malloc") ? "mappings and idle heap" : "heaps and mappings"},
        {"shared", "shared memory"},
        {"stacks", "stacks"},
        {"static", "static data"},
        {"files", "mapped files"}}) {
    if (parts[kind] != 0) texts.push_back(fmt::format("{} of {}", bytes_text(parts[kind]), label));
  }
  sentences.push_back(fmt::format("Already resident when the trace began: {}.", fmt::join(texts, ", ")));
}

std::string what_to_try(const Json& holder, const Json& node) {
  const bool is_python =
      std::ranges::any_of(holder["frames"], [](const Json& frame) { return frame.contains("python"); });
  if (holder["kind"] == "copied") {
    return is_python
               ? "Try keeping that data in a NumPy or Arrow array, or fewer workers. Python writes a reference count "
                 "into each object that it reads, so a worker copies the page."
               : "Try keeping what the workers write apart from that data, or fewer workers. A write copies the whole "
                 "page.";
  }
  if (holder["kind"] == "shared") {
    return "Try letting go of that shared memory sooner: it counts for as long as any process has it. Of a data "
           "loader's "
           "batches, keep a copy of the part that you need.";
  }
  const std::uint64_t most = std::max(node["peak_bytes"].get<std::uint64_t>(), node.value("limit_bytes", 0UL));
  return fmt::format("Try holding less there at one time{}, or {} more than {}.",
                     holder["process_count"] > 1 ? ", fewer processes" : "",
                     node.value("has_cgroup_limit", false) ? "a limit of" : "a machine with", bytes_text(most));
}

}  // namespace

std::vector<std::string> untraced_names(const Job& job) {
  std::vector<std::string> names;
  for (const auto& node : job.nodes) {
    for (const SeenProcess& seen : node->processes) {
      if (is_untraced(job, seen))
        names.push_back(fmt::format("{} (pid {} on {})", seen.program, seen.pid, node->hostname));
    }
  }
  return names;
}

std::string process_name(const Json& process) {
  return fmt::format("{} ({}pid {} on {})", process["program"].get<std::string>(),
                     process["rank"].is_null() ? "" : fmt::format("rank {}, ", process["rank"].dump()),
                     process["pid"].dump(), process["hostname"].get<std::string>());
}

std::string kind_text(const Json& holder) {
  const std::string kind = holder["kind"];
  if (holder.contains("device"))
    return fmt::format("GPU {}{}", holder["device"].dump(), kind == "tensors" ? " tensors" : "");
  const std::map<std::string, std::string> texts = {
      {"malloc", "malloc blocks"}, {"python_objects", "Python objects"}, {"mapping", "mappings"},
      {"pinned", "pinned blocks"}, {"copied", "copied after fork"},      {"shared", "shared memory"},
      {"file", "mapped file"},     {"untraced", "not traced"},           {"interpreter", "Python itself"},
      {"java_heap", "Java heap"}};
  return texts.at(kind);
}

std::string site_text(const Json& frames) {
  const bool is_script = std::ranges::any_of(frames, [](const Json& frame) { return !script_role(frame).empty(); });
  std::string text;
  for (const Json& line : site_lines(frames)) {
    const std::string relation = line[0], function = line[1], place = line[2];
    if (relation == "in" && (!is_script || function.find("+0x") != std::string::npos)) continue;
    if (!relation.empty() && (is_script ? relation == "from" : place.starts_with("libc.so"))) break;
    if (relation == "in" && function.find("(<frozen importlib") != std::string::npos) return text + ", in an import";
    text += relation.empty() ? function : fmt::format(", {} {}", relation, function);
    // A cell's line has its text as the place, which says more than the call in it.
    if (is_script && relation.empty() && !place.empty()) return text.append(": ").append(place);
    if (!place.empty() && relation != "in") text += " (" + place + ')';
    if (!relation.empty()) break;
  }
  return text;
}

std::string place_text(const Json& holder) {
  std::vector<std::string> parts;
  if (!holder["frames"].empty()) parts.push_back(site_text(holder["frames"]));
  if (holder.contains("name")) parts.push_back(cut_short(holder["name"].get<std::string>()));
  const std::size_t count = holder["process_count"];
  if (holder["kind"] == "copied" || holder["kind"] == "untraced") {
    std::vector<std::string> pids;
    for (const Json& process : holder["processes"]) pids.push_back(process["pid"].dump());
    pids.resize(std::min<std::size_t>(count, 4));
    parts.push_back(fmt::format("{}{} {}{}", holder["kind"] == "copied" ? "by " : "", count == 1 ? "pid" : "pids",
                                fmt::join(pids, ", "),
                                count > pids.size() ? fmt::format(" and {} more", count - pids.size()) : ""));
  } else if (count > 1) {
    parts.push_back(fmt::format("{} processes", count));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

void add_opening(const Job& job, Json& document) {
  for (std::size_t i = 0; i < job.processes.size(); ++i) {
    const Process& process = job.processes[i];
    add_cause(document["processes"][i], process.wait_status, process.node,
              process.identity.start_microseconds + process.last_microseconds);
  }
  document["other_processes"] = other_processes(job);
  const Json node = document["resident"].value("job", Json::object());
  const bool is_near_limit =
      node.value("limit_bytes", 0.0) != 0 && node["peak_bytes"] >= 0.9 * node["limit_bytes"].get<double>();
  std::vector<std::string> sentences;
  const std::vector<const Json*> deaths = deaths_in(document);
  for (const Json* const death : std::span(deaths).first(std::min(deaths.size(), max_told)))
    sentences.push_back(death_text(*death, is_near_limit));
  if (deaths.size() > max_told)
    sentences.push_back(fmt::format("{} more did not exit either.", grouped(deaths.size() - max_told)));
  const bool lacks_memory = is_near_limit || (!deaths.empty() && deaths[0]->value("out_of_memory", false));

  for (const Json& region : document["regions"]) {
    if (region["unfinished"] != 0 && !deaths.empty() && sentences.size() < 2 * max_told)
      sentences.push_back(fmt::format("The region {} had not ended.", cut_short(region["name"].get<std::string>())));
  }
  if (!node.empty()) sentences.push_back(peak_sentence(node, document["resident"]["nodes"].size()));
  add_already_resident(job, document, sentences);
  const Json& holders = document["holders"];
  const auto largest = std::find_if(holders.begin(), holders.end(), [](const Json& holder) {
    return !holder.contains("device") && holder["kind"] != "file";
  });
  // A block may be far larger than its resident part, where that could not be measured.
  if (!node.empty() && largest != holders.end() && (*largest)["bytes"] <= 1.1 * node["peak_bytes"].get<double>() &&
      (*largest)["bytes"] >= std::max(node["peak_bytes"].get<std::uint64_t>() / 20, MiB)) {
    const Json& holder = *largest;
    const std::string place = place_text(holder);
    sentences.push_back(fmt::format("The largest part, {}, was {}{}.", bytes_text(holder["bytes"]), kind_text(holder),
                                    place.empty() ? "" : ": " + place));
    const bool is_hidden = (holder["kind"] == "copied" || holder["kind"] == "shared") && holder["bytes"] >= 64 * MiB;
    if (lacks_memory || (is_hidden && (holder["kind"] == "copied" || !deaths.empty())))
      sentences.push_back(what_to_try(holder, node));
  }
  if (std::vector<std::string> names = untraced_names(job); !names.empty()) {
    const std::size_t count = names.size();
    names.resize(std::min(count, max_told));
    sentences.push_back(fmt::format(
        "{}{} could not be traced, as with a static or setuid program, or one whose environment was cleared. The job's "
        "figure has "
        "{} memory, and no line is known for it.",
        fmt::join(names, ", "), count > names.size() ? fmt::format(" and {} more", count - names.size()) : "",
        count == 1 ? "its" : "their"));
  }
  document["opening"] = sentences;
}

}  // namespace hf::cli
