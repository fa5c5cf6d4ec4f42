#include "cli/report/holders.hpp"

#include <set>

#include "cli/trace/java_heap.hpp"
#include "cli/trace/job_peak.hpp"
#include "cli/trace/names.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_listed_processes = 64;

double held_in(const ResidentMoment& moment) { return moment.anonymous_bytes + moment.shared_bytes; }

// The sampler cannot tell whether what came and went between two looks was in files. A whole trace can.
std::uint64_t overcounted_bytes(const Job& job, const NodeRecord& node) {
  std::uint64_t bytes = 0;
  for (const ProcessShare& share : node.peak.processes) {
    const Process* const process = traced_process(job, node, share.pid);
    if (process == nullptr || process->ending != Ending::exited || process->wait_status || !job.is_whole) continue;
    const std::uint64_t most = whole(process->analysis.most_held_bytes);
    if (most != 0 && share.bytes > most + most / 8 + 8 * MiB && !process->seen->is_untraced)
      bytes += share.bytes - most;
  }
  return std::min(bytes, std::min(node.peak.private_bytes, node.peak.bytes));
}

// Rows of the list, each for one line of the user's code and one kind of memory.
class HolderList {
 public:
  HolderList(Symbols& symbols, Extent extent) : symbols_(symbols), extent_(extent) {}

  void add(std::string_view kind, const Holding& holding, std::uint64_t pid, std::string name = {}, int device = -1) {
    Frames frames = symbols_.site_of(holding.stack, extent_.depth);
    const auto is_interpreter = [](const Symbol* symbol) { return symbol->kind == Symbol::Kind::interpreter; };
    if (!symbols_.keeps_interpreter() && std::ranges::any_of(frames, is_interpreter)) frames = {}, kind = "interpreter";
    if (frames.size() == 1 && frames[0]->function == JavaHeap::name) frames = {}, kind = "java_heap";
    if (name.empty() && holding.name != CallTree::root) name = symbols_.frames_of(holding.name)[0]->function;
    const bool is_by_name = kind == "file" || frames.empty();
    Row& row = rows_[{kind, device, line_of(frames), is_by_name ? without_numbers(name, kind) : ""}];
    if (holding.bytes > std::exchange(row.largest_bytes, std::max(row.largest_bytes, holding.bytes)))
      std::tie(row.frames, row.name) = std::tie(frames, name);
    row.bytes += holding.bytes;
    row.variance += holding.variance;
    row.by_process[pid] += holding.bytes;
  }

  // Returns the private bytes among them. If the process has far more than those, it has since filled its blocks.
  double add_own(const std::vector<Holding>& holdings, std::uint64_t pid, double own_bytes, bool takes_objects) {
    const auto is_object = [](const Holding& each) {
      return each.holder == Holder::shared_memory || each.holder == Holder::file;
    };
    double bytes = 0, untouched = 0;
    for (const Holding& holding : holdings) {
      if (!is_object(holding) && holding.space != Space::pinned) bytes += holding.bytes - holding.untouched_bytes;
      untouched += holding.untouched_bytes;
    }
    const double filled = own_bytes - bytes > own_bytes / 4 + 16 * MiB ? std::min(own_bytes - bytes, untouched) : 0;
    for (Holding holding : holdings) {
      holding.bytes -= holding.untouched_bytes * (1 - filled / std::max(untouched, 1.0));
      if (!is_object(holding) || takes_objects) add(kind_of(holding), holding, pid);
    }
    return bytes + filled;
  }

  Json to_json() const {
    std::vector<const decltype(rows_)::value_type*> order;
    for (const auto& row : rows_) order.push_back(&row);
    // By what is known: one sample may stand for thousands of calls, or for itself alone.
    std::ranges::stable_sort(order, std::greater(),
                             [](const auto* row) { return row->second.bytes - row->second.error(); });
    order.resize(std::min(order.size(), extent_.holders));
    Json list = Json::array();
    for (const auto* const entry : order) {
      const auto& [key, row] = *entry;
      Json& json = list.emplace_back(Json{{"kind", std::get<0>(key)},
                                          {"bytes", whole(row.bytes)},
                                          {"uncertainty", {{"bytes", whole(2 * row.error())}}},
                                          {"frames", frames_to_json(row.frames)},
                                          {"process_count", row.by_process.size()}});
      if (!row.name.empty()) json["name"] = row.name;
      if (std::get<1>(key) >= 0) json["device"] = std::get<1>(key);
      std::vector<std::pair<std::uint64_t, double>> processes(row.by_process.begin(), row.by_process.end());
      std::ranges::stable_sort(processes, std::greater(), [](const auto& process) { return process.second; });
      processes.resize(std::min(processes.size(), max_listed_processes));
      for (const auto& [pid, bytes] : processes) json["processes"].push_back({{"pid", pid}, {"bytes", whole(bytes)}});
    }
    return list;
  }

 private:
  struct Row {
    Frames frames;  // These two are of its largest part.
    std::string name;
    double bytes = 0, variance = 0, largest_bytes = 0;
    std::map<std::uint64_t, double> by_process;

    double error() const { return std::sqrt(std::max(variance, 0.0)); }
  };

  // CPython cuts its small objects out of mappings of its own.
  std::string_view kind_of(const Holding& holding) const {
    if (holding.space != mapped_space) return holding.space == Space::host ? "malloc" : "pinned";
    if (holding.holder != Holder::blocks) return holding.holder == Holder::file ? "file" : "shared";
    const CallTree& tree = symbols_.tree();
    const Binary* const caller =
        holding.stack != CallTree::root ? tree.binary(tree[holding.stack].frame.module) : nullptr;
    return caller != nullptr && caller->has_python_frames && holding.name == CallTree::root ? "python_objects"
                                                                                            : "mapping";
  }

  // In native code the caller counts too, since one helper often allocates for many.
  Frames line_of(const Frames& frames) const {
    if (extent_.is_depth_given) return frames;
    auto line = std::ranges::find(frames, Symbol::Kind::script_user, &Symbol::kind);
    if (line == frames.end()) line = std::ranges::find_if(frames, &Symbol::is_script);
    if (line != frames.end()) return {*line};
    line = std::ranges::find_if(
        frames, [](const Symbol* each) { return !is_plumbing(each->function, each->module, each->file); });
    return {line, line + std::min<std::ptrdiff_t>(frames.end() - line, 2)};
  }

  static std::string without_numbers(std::string name, std::string_view kind) {
    if (kind == "shared") std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    return name;
  }

  Symbols& symbols_;
  Extent extent_;
  std::map<std::tuple<std::string_view, int, Frames, std::string>, Row> rows_;
};

struct PeakParts {
  double own = 0, copied = 0, shared = 0, page_tables = 0, files = 0;
  double requested = 0;  // What the holders of private memory add up to.
  std::uint64_t microseconds = 0;
};

void add_object(const Job& job, const NodeRecord& node, const MappedObject& object, HolderList& list) {
  Holding holding;
  std::uint64_t pid = object.places.empty() ? 0 : object.places[0].pid;
  for (const MappedObject::Place& place : object.places) {
    const Process* const process = traced_process(job, node, place.pid);
    if (process == nullptr || !process->analysis.at_job_peak.by_address.contains(place.address)) continue;
    std::tie(holding, pid) = std::pair(process->analysis.at_job_peak.by_address.at(place.address), place.pid);
    break;
  }
  // Those are listed as blocks. A file that no call is known for is a library.
  if (holding.space == Space::pinned || (object.is_file && holding.stack == CallTree::root && object.bytes < 64 * MiB))
    return;
  list.add(object.is_file ? "file" : "shared", {.stack = holding.stack, .bytes = static_cast<double>(object.bytes)},
           pid, object.name);
}

PeakParts add_sampled_peak(const Job& job, const NodeRecord& node, HolderList& list) {
  const JobMoment& peak = node.peak;
  PeakParts parts{static_cast<double>(peak.private_bytes - overcounted_bytes(job, node)),
                  0,
                  static_cast<double>(peak.shared_bytes),
                  static_cast<double>(peak.page_table_bytes),
                  static_cast<double>(peak.file_bytes),
                  0,
                  saturating_minus(peak.microseconds, job.start_microseconds)};
  std::map<std::uint64_t, std::vector<Holding>> copied;
  for (const Process& process : job.processes) {
    for (const auto& [pid, holdings] : process.analysis.at_job_peak.copied) {
      if (process.node == &node) copied[pid].insert(copied[pid].end(), holdings.begin(), holdings.end());
    }
  }
  for (const ProcessShare& share : peak.processes) {
    // Sampled blocks make the lines' sum an estimate, and the kernel's count is not.
    double most = 0, sum = 0;
    for (const CopiedRange& range : share.copies) most += static_cast<double>(range.bytes);
    for (const Holding& holding : copied[share.pid]) sum += holding.bytes;
    const double scale = sum == 0 ? 0 : std::min({most, static_cast<double>(share.bytes), sum}) / sum;
    for (const Holding& holding : copied[share.pid])
      list.add("copied", {.stack = holding.stack, .bytes = scale * holding.bytes}, share.pid);
    parts.copied += scale * sum;

    const Process* const process = traced_process(job, node, share.pid);
    const SeenProcess* const seen = seen_process(node, share.pid, share.start_ticks);
    if (seen != nullptr && seen->is_untraced &&
        (process == nullptr || process->ending != Ending::exited || process->wait_status)) {
      list.add("untraced", {.bytes = static_cast<double>(share.bytes)}, share.pid, seen->program);
      parts.requested += static_cast<double>(share.bytes);
    } else if (process != nullptr) {
      // Its own measurement is the better, if the job's peak was at that.
      const Analysis& analysis = process->analysis;
      const double highest = analysis.highest_moment.anonymous_bytes;
      const bool is_at_own_peak =
          process->identity.is_late || std::abs(static_cast<double>(share.bytes) - highest) < highest / 10;
      parts.requested +=
          list.add_own(is_at_own_peak && !analysis.at_highest_moment.empty() ? analysis.at_highest_moment
                                                                             : analysis.at_job_peak.holdings,
                       share.pid, static_cast<double>(share.bytes) - scale * sum, false);
    }
  }
  for (const Process& process : job.processes) {
    const std::uint64_t pid = process.identity.pid;
    if (process.node == &node && std::ranges::count(peak.processes, pid, &ProcessShare::pid) == 0)
      parts.requested += list.add_own(process.analysis.at_job_peak.holdings, pid, 0, false);
  }
  parts.own = std::max(parts.own - parts.copied, 0.0);
  for (const MappedObject& object : peak.objects) add_object(job, node, object, list);
  return parts;
}

PeakParts add_own_peak(const Process& process, HolderList& list) {
  const Analysis& analysis = process.analysis;
  const ResidentMoment& moment = analysis.highest_moment;
  PeakParts parts{
      moment.anonymous_bytes + std::max(static_cast<double>(analysis.peak_resident_bytes) - moment.total(), 0.0),
      0,
      moment.shared_bytes,
      0,
      moment.file_bytes,
      0,
      process.delay_microseconds + moment.microseconds};
  parts.requested = list.add_own(analysis.at_highest_moment, process.identity.pid, parts.own, true);
  return parts;
}

void add_gpu_holders(const Job& job, const Json& gpus, HolderList& list) {
  for (const Json& gpu : gpus) {
    const Process& process = job.processes[gpu["peak_process"].get<std::size_t>()];
    for (const Site& site : process.analysis.gpus.at(gpu["device"]).at_peak.sites) {
      list.add(site.holder == Holder::tensors ? "tensors" : "device",
               {.stack = site.stack, .bytes = site.figures[Figure::peak_bytes]}, process.identity.pid, {}, site.device);
    }
  }
}

}  // namespace

std::vector<NodeMemory> measured_nodes(const Job& job) {
  std::map<const NodeRecord*, NodeMemory> sampled;
  std::map<std::string_view, std::set<std::uint64_t>> pids_on;
  for (const Process& process : job.processes) pids_on[process.identity.hostname].insert(process.identity.pid);
  std::vector<NodeMemory> nodes;
  for (const Process& process : job.processes) {
    const ProcessIdentity& identity = process.identity;
    const std::uint64_t held = whole(process.analysis.most_held_bytes),
                        shared = whole(process.analysis.highest_moment.shared_bytes);
    const NodeMemory alone{identity.hostname,
                           identity.job.job,
                           identity.start_microseconds,
                           identity.start_microseconds + process.last_microseconds,
                           held,
                           saturating_minus(held, shared),
                           shared};
    if (process.node == nullptr) {
      if (held != 0 && (pids_on[identity.hostname].size() == 1 || !job.nodes.empty())) nodes.push_back(alone);
      continue;
    }
    const auto [entry, is_new] = sampled.try_emplace(process.node, node_memory_in(*process.node));
    NodeMemory& node = entry->second;
    if (is_new) {
      const std::uint64_t excess = overcounted_bytes(job, *process.node);
      node.job_id = identity.job.job;
      node.private_bytes -= excess;
      node.peak_bytes -= excess;
      if (!is_peak_in_period(job, *process.node)) {
        node.private_bytes = node.shared_bytes = node.shared_huge_bytes = node.page_table_bytes = 0;
        node.peak_bytes = process.node->held.highest(job.start_microseconds + job.period.from(),
                                                     job.start_microseconds + job.period.to());
      }
    }
    // The process itself sees a brief peak better.
    if (held > node.peak_bytes)
      std::tie(node.peak_bytes, node.private_bytes, node.shared_bytes) = std::tuple(held, alone.private_bytes, shared);
  }
  for (const auto& [record, node] : sampled) nodes.push_back(node);
  return nodes;
}

const NodeRecord* highest_node(const Job& job, const Json& document) {
  const Json node = document["resident"].value("job", Json::object());
  const NodeRecord* highest = nullptr;
  for (const Process& process : job.processes) {
    if (process.node != nullptr && node.value("is_measured", false) && node["hostname"] == process.identity.hostname &&
        (highest == nullptr || process.node->peak.bytes > highest->peak.bytes)) {
      highest = process.node;
    }
  }
  return highest;
}

void add_holders(const Job& job, Symbols& symbols, Extent extent, Json& document) {
  HolderList list(symbols, extent);
  add_gpu_holders(job, document["device"]["gpus"], list);
  if (document["resident"].contains("job")) {
    const NodeRecord* const node = highest_node(job, document);
    Json& json = document["resident"]["job"];
    const double peak_bytes = json["peak_bytes"];
    const Process& largest = job.processes[job.resident_process];
    const double slight_bytes = std::max(peak_bytes / 20, 2.0 * MiB);
    const bool is_one_process =
        node == nullptr || !is_peak_in_period(job, *node) ||
        (largest.node == node && held_in(largest.analysis.highest_moment) + slight_bytes >= peak_bytes &&
         static_cast<double>(node->peak.shared_bytes) <= largest.analysis.highest_moment.shared_bytes + slight_bytes);
    PeakParts parts = is_one_process ? add_own_peak(largest, list) : add_sampled_peak(job, *node, list);
    parts.page_tables = json.value("page_table_bytes", 0.0);
    json["peak_seconds"] = seconds(parts.microseconds);
    json["parts"] = {{"own", whole(parts.own)},
                     {"copied", whole(parts.copied)},
                     {"shared", whole(parts.shared)},
                     {"page_tables", whole(parts.page_tables)},
                     {"other", whole(peak_bytes - parts.own - parts.copied - parts.shared - parts.page_tables)},
                     {"files", whole(parts.files)}};
    json["requested_bytes"] = whole(parts.requested);
    json["holders_process"] = is_one_process ? Json(job.resident_process) : Json();
  }
  document["holders"] = list.to_json();
}

}  // namespace hf::cli
