#include "cli/report/document.hpp"

#include <hugefirst/hook.h>
#include <set>

#include "cli/common/failure.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/gpus.hpp"
#include "cli/report/holders.hpp"
#include "cli/report/opening.hpp"
#include "cli/report/regions.hpp"
#include "cli/report/site_list.hpp"
#include "cli/statistics/resident_peaks.hpp"
#include "core/policy.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_named = 10;

ProcessPeak peak_of(const Process& process) {
  const Analysis& analysis = process.analysis;
  return {process.identity.hostname,
          process.identity.rank,
          process.identity.job,
          process.identity.start_microseconds,
          process.identity.start_microseconds + analysis.microseconds,
          analysis.huge_sample.at(analysis.peak_resident_bytes)};
}

Json traced_process_to_json(const Process& process) {
  constexpr std::array endings = {"exited", "unfinished", "exec", "cut", "damaged"};
  const ProcessIdentity& identity = process.identity;
  const Analysis& analysis = process.analysis;
  Json json = {{"file", process.path.string()},
               {"program", identity.program},
               {"command", identity.command},
               {"pid", identity.pid},
               {"parent_pid", identity.parent_pid},
               {"ending", process.is_detached ? "detached" : endings[static_cast<std::size_t>(process.ending)]},
               {"start_seconds", seconds(process.delay_microseconds)},
               {"seconds", seconds(analysis.microseconds)},
               {"is_running", process.is_running},
               {"detail_from_seconds", seconds(analysis.detail_microseconds)},
               {"threads", analysis.threads},
               {"events", analysis.events},
               {"sample_bytes", identity.sample_bytes},
               {"peak_huge_bytes", analysis.peak_huge_bytes}};
  json.update(process_to_json(peak_of(process)));
  for (const Space space : traced_spaces) json[traced_names[space]] = figures_to_json(analysis.spaces[space].figures);
  return json;
}

Json space_to_json(const Job& job, Space space, const SiteList& sites) {
  const Process& highest = job.processes[job.peak_process[space]];
  Json json = figures_to_json(job.totals[space]);
  json["peak_process"] = job.peak_process[space];
  json["peak_seconds"] = seconds(highest.delay_microseconds + highest.analysis.spaces[space].peak_microseconds);
  for (const Question& question : questions) json["sites"][question.name] = sites.top(question.figure);
  json["sites"][net_growth.name] = sites.top(net_growth.figure);
  json["sites"]["growing"] = sites.growing(seconds(job.period.to() - job.period.from()));
  return json;
}

}  // namespace

Json resident_to_json(const Job& job) {
  const Process& process = job.processes[job.resident_process];
  const Analysis& analysis = process.analysis;
  Json json = {{"peak_bytes", analysis.peak_resident_bytes},
               {"together_bytes", resident_together(job)},
               {"peak_process", job.resident_process},
               {"peak_seconds", seconds(process.delay_microseconds + analysis.highest_moment.microseconds)}};
  std::vector<ProcessPeak> peaks;
  for (const Process& each : job.processes) peaks.push_back(peak_of(each));
  json.update(peaks_to_json(peaks, measured_nodes(job)));
  if (json["nodes"].size() == 1 && json["job"]["is_measured"] && job.processes.size() > 1)
    json["together_bytes"] = json["job"]["peak_bytes"];
  for (const ResidentPart& part : parts_of(analysis.highest_moment, static_cast<double>(analysis.peak_resident_bytes)))
    json["parts"][part.name] = whole(part.bytes);
  return json;
}

namespace {

void add_measurements(const Job& job, Json& document) {
  double measured = 0, huge = 0;
  std::array<double, 3> settled{};
  for (const Process& process : job.processes) {
    measured += process.analysis.measured_bytes;
    huge += process.analysis.measured_huge_bytes;
    std::ranges::transform(settled, process.analysis.settled_bytes, settled.begin(), std::plus());
  }
  document["host"].update({{"measured_bytes", whole(measured)},
                           {"measured_huge_bytes", whole(huge)},
                           {"settled_locked_bytes", whole(settled[HUGEFIRST_SETTLE_LOCK])},
                           {"settled_pinned_bytes", whole(settled[HUGEFIRST_SETTLE_PIN])}});
  document["mapped"].update(
      {{"measured_bytes", 0},
       {"measured_huge_bytes", 0},
       {"settled_locked_bytes", 0},
       {"settled_pinned_bytes", 0},
       {"peak_shared_bytes", whole(job.processes[job.peak_process[mapped_space]].analysis.peak_shared_bytes)}});
}

Json shortages_to_json(const Job& job, Symbols& symbols, Extent extent) {
  std::multimap<std::uint64_t, std::pair<std::size_t, const OutOfMemory*>> by_time;
  for (std::size_t i = 0; i < job.processes.size(); ++i) {
    for (const OutOfMemory& shortage : job.processes[i].analysis.out_of_memory) {
      by_time.insert({job.processes[i].delay_microseconds + shortage.request.microseconds, {i, &shortage}});
    }
  }
  Json list = Json::array();
  for (const auto& [microseconds, place] : by_time) {
    if (list.size() == max_named) break;
    const std::size_t i = place.first;
    const OutOfMemory& shortage = *place.second;
    const Event& request = shortage.request;
    const Space space{request.attributes.space};
    list.push_back({{"process", i},
                    {"seconds", seconds(microseconds)},
                    {"thread", request.thread},
                    {"space", traced_names[space]},
                    {"device", request.attributes.device},
                    {"size", request.size()},
                    {"policy", policy_name(Policy{request.attributes.policy}).view()},
                    {"frames", frames_to_json(symbols.site_of(request.stack(), extent.depth))},
                    {"held_bytes", whole(shortage.held_bytes)},
                    {"holders", SiteList(shortage.holders, space, symbols, extent).top(Figure::peak_bytes)}});
    const Remedy remedy = remedy_for(shortage);
    if (request.attributes.call == trace::tensor_call) {
      list.back().update({{"policy", nullptr},
                          {"is_fragmentation", remedy.is_fragmentation},
                          {"free_bytes", shortage.gpu.used_bytes}});
    }
    list.back().update({{"limit", remedy.limit.empty() ? Json() : Json(remedy.limit)},
                        {"limit_bytes", remedy.limit.empty() ? Json() : Json(shortage.refusal.limit_bytes)},
                        {"cause", remedy.cause},
                        {"setting", remedy.setting.empty() ? Json() : Json(remedy.setting)}});
  }
  return list;
}

Json modules_to_json(const Job& job) {
  std::map<Binary, std::pair<std::uint64_t, std::uint64_t>> counts;
  for (const Process& process : job.processes) {
    for (const Module& module : process.modules) {
      ++counts[module.binary].first;
      if (module.gone_microseconds) ++counts[module.binary].second;
    }
  }
  Json list = Json::array();
  for (const auto& [binary, count] : counts) {
    list.push_back({{"path", binary.path},
                    {"build_id", hexadecimal(binary.build_id)},
                    {"loads", count.first},
                    {"unloads", count.second}});
  }
  return list;
}

// Of the job: from when every process has all its events.
std::uint64_t detail_microseconds(const Job& job) {
  std::uint64_t latest = 0;
  for (const Process& process : job.processes) {
    if (process.analysis.detail_microseconds != 0)
      latest = std::max(latest, process.delay_microseconds + process.analysis.detail_microseconds);
  }
  return latest;
}

void add_notes_on_time(const Job& job, std::vector<std::string>& notes) {
  const auto time_text = [&](std::uint64_t microseconds) {
    return fmt::format("{:.3f} s ({})", seconds(microseconds), clock_text(job.start_microseconds + microseconds));
  };
  if (!job.is_whole) {
    notes.push_back(fmt::format(
        "This covers {} to {}. Counts and peaks are of that time, and \"never freed\" is what was made in it and still "
        "held at its end.",
        time_text(job.period.from()), time_text(job.period.to())));
  }
  if (const std::uint64_t detail = detail_microseconds(job); detail != 0) {
    std::uint64_t failures = 0;
    for (const Process& process : job.processes) failures += process.analysis.dropped_failures;
    notes.push_back(fmt::format(
        "HUGEFIRST_TRACE_LIMIT has dropped old events: there is full detail from {}. Of the time before, the "
        "trace has the "
        "live blocks, the peaks and a coarse history, but no counts.{}",
        time_text(detail), failures == 0 ? "" : fmt::format(" {} requests failed in it.", grouped(failures))));
  }
  if (std::ranges::any_of(job.processes, &Process::is_detached))
    notes.emplace_back(
        "The trace ended while the program ran on, so \"never freed\" is what was made in it and still held.");
  if (const auto running = std::ranges::count(job.processes, true, &Process::is_running); running != 0) {
    notes.push_back(fmt::format("{} still running, so \"never freed\" is what is still held.",
                                job.processes.size() == 1
                                    ? "The process is"
                                    : fmt::format("Of the processes, {} {}", running, running == 1 ? "is" : "are")));
  }
}

std::vector<std::string> notes_on(const Job& job, const Symbols& symbols) {
  std::vector<std::string> notes = job.notes, problems = job.unreadable;
  std::uint64_t sample_bytes = 0, unfinished = 0, shortages = 0;
  std::set<std::string> unknown_pythons;
  for (const Process& process : job.processes) {
    for (const Module& module : process.modules) {
      if (!module.binary.python_version.empty() && !module.binary.has_python_frames)
        unknown_pythons.insert(module.binary.python_version);
    }
    sample_bytes = std::max(sample_bytes, process.identity.sample_bytes);
    if (process.ending == Ending::unfinished && !process.is_running) ++unfinished;
    shortages += process.analysis.out_of_memory.size();
    if (process.problem.empty()) continue;
    problems.push_back(fmt::format("{} is {}, and only what comes before that is counted: {}", process.path.string(),
                                   process.ending == Ending::cut ? "cut" : "damaged", process.problem));
  }
  add_notes_on_time(job, notes);
  if (const std::size_t runs = std::ranges::max(runs_of(job)) + 1; runs > 1)
    notes.push_back(fmt::format("These traces are of {} runs, whose counts and leaks are added together.", runs));
  const Analysis& largest = job.largest();
  if (largest.has_forced_huge_pages && largest.peak_huge_bytes >= std::max(32 * MiB, largest.peak_resident_bytes / 4)) {
    notes.push_back(
        fmt::format("The policy put {} on huge pages, which are resident even where they are hardly used, so it "
                    "may have added that much. hugefirst trace records a program without a policy.",
                    bytes_text(largest.peak_huge_bytes)));
  }
  if (largest.is_peak_inferred) {
    notes.emplace_back(
        "The resident peak came after the last event. Its growth is counted in the newest blocks and "
        "mappings that had room for it.");
  }
  if (const auto note = note_on_segments(job, symbols)) notes.push_back(*note);
  for (const std::string& version : unknown_pythons)
    notes.push_back(
        fmt::format("This hugefirst cannot read the frames of Python {}, so its stacks are native.", version));
  if (sample_bytes != 0) {
    notes.push_back(
        fmt::format("{} every {} on average and scaled up, so their figures are "
                    "estimates. HUGEFIRST_TRACE_SAMPLE=0 records every call.",
                    sampling_note_start, bytes_text(sample_bytes)));
  }
  if (shortages > max_named)
    notes.push_back(fmt::format("Only the first {} out-of-memory failures are shown.", max_named));
  if (unfinished != 0) {
    notes.push_back(fmt::format(
        "{} did not exit. The trace of one that was killed holds every event up to then, and \"never freed\" is "
        "what was held at the end.",
        job.processes.size() == 1 ? "The process" : fmt::format("{} of the processes", unfinished)));
  }
  if (const std::size_t lost = job.lost_children.size(); lost != 0) {
    notes.push_back(fmt::format(
        "{} killed, and left no trace, as a forked one does that has allocated little. The job's figures include it.",
        lost == 1 ? "A child was" : grouped(lost) + " children were"));
  }
  for (const auto& list : {problems, symbols.problems()}) {
    notes.insert(notes.end(), list.begin(),
                 list.begin() + static_cast<std::ptrdiff_t>(std::min(list.size(), max_named)));
    if (list.size() > max_named) notes.push_back(fmt::format("and {} more like that", list.size() - max_named));
  }
  return notes;
}

}  // namespace

Json make_document(const Job& job, Symbols& symbols, Extent extent) {
  Json document = {{"format", report_format}};
  std::uint64_t events = 0, microseconds = 0;
  for (const Process& process : job.processes) {
    events += process.analysis.events;
    microseconds = std::max(microseconds, process.delay_microseconds + process.analysis.microseconds);
    document["processes"].push_back(traced_process_to_json(process));
  }
  document["events"] = events;
  document["seconds"] = seconds(microseconds);
  document["start_unix_seconds"] = seconds(job.start_microseconds);
  document["from_seconds"] = seconds(job.period.from());
  document["to_seconds"] = seconds(job.period.to());
  document["detail_from_seconds"] = seconds(detail_microseconds(job));
  document["resident"] = resident_to_json(job);
  const std::vector<Advice> all_advice = advise(job);
  Json advice_list = Json::array();
  for (const Space space : traced_spaces) {
    const SiteList sites(job.sites, space, symbols, extent);
    document[traced_names[space]] = space_to_json(job, space, sites);
    for (const Advice& advice : all_advice) {
      if (advice.space != space) continue;
      advice_list.push_back({{"kind", advice.kind},
                             {"finding", advice.finding},
                             {"setting", advice.setting},
                             {"figure", key_of(advice.figure).name},
                             {"sites", sites.top(advice.figure)}});
    }
  }
  add_measurements(job, document);
  document["device"]["gpus"] = gpus_to_json(job, symbols, extent);
  document["added_peak_bytes"] = added_together(job);
  document["regions"] = regions_to_json(job);
  add_holders(job, symbols, extent, document);
  add_opening(job, document);
  document["out_of_memory"] = shortages_to_json(job, symbols, extent);
  document["advice"] = advice_list;
  document["modules"] = modules_to_json(job);
  document["notes"] = notes_on(job, symbols);
  return document;
}

}  // namespace hf::cli
