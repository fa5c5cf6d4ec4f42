// What one pass over a process's events finds. Its memory grows with live blocks and distinct stacks only.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "cli/job/node_record.hpp"
#include "cli/trace/figures.hpp"
#include "cli/trace/history.hpp"
#include "cli/trace/period.hpp"
#include "cli/trace/regions.hpp"
#include "cli/trace/replay.hpp"
#include "cli/trace/resident_parts.hpp"
#include "cli/trace/timeline.hpp"
#include "core/resident.hpp"

namespace hf::cli {

inline constexpr std::uint64_t short_life_microseconds = 1000;

// A framework's pool is one site, whose blocks count only as far as no tensor lies in them.
enum class Holder : std::uint8_t { blocks, tensors, pool, shared_memory, file };

struct Site {
  StackId stack = CallTree::root;
  Space space = Space::host;
  int device = -1;
  Figures figures{};
  Holder holder = Holder::blocks;
  bool is_stream_ordered = false;  // Then the pool is the driver's, and its blocks are the program's own requests.
  StackId name = CallTree::root;   // The label of a mapped file, or of the first of its pieces of shared memory.
};

// What a site held at one moment.
struct Holding {
  StackId stack = CallTree::root, name = CallTree::root;
  Space space = Space::host;
  Holder holder = Holder::blocks;
  double bytes = 0, variance = 0;
  double untouched_bytes = 0;  // Of those, when they were last measured.
};

// What a process's events can add to the sampler's account of the job's peak. Times are since the process began.
struct PeakQuestions {
  // A descendant has these copies of what this process had at the fork that led to it.
  struct Fork {
    std::uint64_t microseconds, pid;
    std::span<const CopiedRange> copies;
  };

  std::optional<std::uint64_t> microseconds;  // Of the peak.
  std::vector<std::uint64_t> addresses;       // Where it had shared memory and files mapped then.
  std::vector<Fork> forks;                    // In order.
};

struct PeakAnswers {
  std::vector<Holding> holdings;
  std::map<std::uint64_t, Holding> by_address;
  std::map<std::uint64_t, std::vector<Holding>> copied;  // By the descendant's ID.
};

struct ChildEnding {
  std::uint64_t pid, microseconds;
  int wait_status;
};

// Who held a GPU's memory at one moment. What each site held stands as its peak.
struct GpuMoment {
  std::uint64_t microseconds = 0;
  double cached_bytes = 0;
  std::vector<Site> sites;

  double bytes_of(Holder holder) const {
    double bytes = 0;
    for (const Site& site : sites) bytes += site.holder == holder ? site.figures[Figure::peak_bytes] : 0;
    return bytes;
  }
};

struct GpuPeak {
  double bytes = 0, tensor_bytes = 0;
  GpuMoment at_peak, at_tensor_peak;
};

struct Refusal {
  trace::Limit limit = trace::Limit::none;
  std::uint64_t limit_bytes = 0, used_bytes = 0;  // Beside a reserve, the second is what was free.
};

struct OutOfMemory {
  Event request;
  Refusal refusal;
  Refusal gpu;  // For a tensor: the GPU's size, and what was free.
  double held_bytes = 0;
  std::vector<Site> holders;  // What each held then stands as its peak.
};

// Why large blocks were on normal pages.
enum class NormalCause { policy, threshold, kernel };

// The facts that the advice needs beyond the sites' figures.
struct Evidence {
  std::uint64_t device_cache_bytes = 0;  // That would have turned every avoidable miss into a hit.
  bool has_device_off = false;
  std::map<NormalCause, double> normal_page_bytes;
};

struct SpaceSummary {
  Figures figures;
  std::uint64_t peak_microseconds = 0;
};

struct Analysis {
  std::uint64_t events = 0, threads = 0, microseconds = 0;
  std::uint64_t first_microseconds = 0;   // Of the period, at which the timeline starts.
  std::uint64_t detail_microseconds = 0;  // What came before is known from a checkpoint.
  std::uint64_t dropped_failures = 0;
  std::uint64_t peak_resident_bytes = 0, peak_huge_bytes = 0;
  HighestSample huge_sample;
  ResidentMoment highest_moment;
  std::vector<Holding> at_highest_moment;
  double most_held_bytes = 0;  // Resident, without files.
  PeakAnswers at_job_peak;
  std::vector<ChildEnding> child_endings;
  double reachable_bytes = 0;     // If it had filled all that it had at the end.
  bool is_peak_inferred = false;  // It came after the last event.
  bool has_forced_huge_pages = false;
  double peak_shared_bytes = 0;  // Of the mapped space.
  double measured_bytes = 0, measured_huge_bytes = 0;
  std::array<double, 3> settled_bytes{};  // By the action achieved.
  PerTracedSpace<SpaceSummary> spaces{};
  std::map<int, GpuPeak> gpus;
  std::vector<Site> sites;
  std::vector<OutOfMemory> out_of_memory;  // The first and the last in each space.
  Evidence evidence;
  std::map<std::string, RegionTotal> regions;  // Those that the period meets.
  Timeline timeline;
  Timeline added;  // In its first series, the private bytes that it has allocated since the period began, net.
  double added_shared_bytes = 0;
  History history;
};

// For exports. It is told of failures and settling, and of each block that is never sampled, once that has gone.
struct Observer {
  std::function<void(const Event& event)> instant;
  std::function<void(const Event& allocation, std::uint64_t end_microseconds)> block;
  std::function<void(const Region& region)> region{};
};

struct Scope {
  Period period;
  std::uint64_t last_microseconds = 0;  // Of the process, which may be after its last event.
  FinalPeak final_peak;
  std::size_t history_steps = 0;
  const Observer* observer = nullptr;
  PeakQuestions questions{};
  Series resident{};  // As the sampler saw it, in the process's own time.
};

}  // namespace hf::cli
