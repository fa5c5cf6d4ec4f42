// Follows what a job holds on this node, with each page counted once, from outside its processes.
//
// Each look reads the kernel's counters for each process, which is quick. Those cannot tell which pages two processes
// share, so a census corrects them whenever enough has happened, as far as a hundredth of the time allows.
#pragma once

#include <chrono>

#include "cli/job/census.hpp"
#include "cli/job/cgroup_figure.hpp"
#include "cli/job/members.hpp"

namespace hf::cli {

class JobSampler {
 public:
  struct Options {
    std::string mark{};      // See JobMembers.
    bool is_traced = false;  // Then it also finds copied pages, and processes that write no trace.
  };

  // Before the job starts, or with what another sampler has seen of it.
  JobSampler(ProcessTable& table, const Options& options, NodeRecord earlier = {});

  void follow(std::uint64_t pid) { members_.follow(pid); }

  // After the table's begin_look. Returns the time until the next.
  std::chrono::nanoseconds look();

  // The highest resident peak among the processes that have ended, which may have come after the last look at them.
  void note_final_peak(std::uint64_t bytes);

  // A cgroup that the job has to itself was full, if the kernel has killed in it.
  void note_out_of_memory();

  const JobMoment& now() const { return now_; }
  const NodeRecord& record() const { return record_; }

 private:
  struct Followed {
    std::size_t index = 0;        // In the record.
    ProcessState state;           // At the last look.
    std::int64_t correction = 0;  // From its anonymous bytes to its share of them.
    std::uint64_t faults_at_census = 0, own_bytes = 0;
    double held_share = 1;  // Of its last growth, what was not in files.
    bool is_checked_for_trace = false;
  };

  // A process, and the job as it was at the last look at that.
  struct Departed {
    Followed process;
    JobMoment moment;
  };

  Followed& follow(const ProcessState& state, std::uint64_t now);
  void update(Followed& process, const ProcessState& state, std::uint64_t now);
  void drop_departed(const std::vector<const ProcessState*>& alive);
  void forget_lesser_processes();
  std::uint64_t unseen_bytes(const std::vector<const ProcessState*>& alive) const;
  void take_census(const std::vector<const ProcessState*>& alive);
  void choose_cgroup(const std::vector<const ProcessState*>& alive);
  void add_up(const std::vector<const ProcessState*>& alive);
  void consider(const JobMoment& moment);
  void consider_with_more(JobMoment moment, const ProcessState& state, std::uint64_t bytes);

  ProcessTable& table_;
  const bool is_traced_;
  JobMembers members_;
  Census census_;
  NodeRecord record_;
  JobMoment now_;  // Without the objects and the copies, which are those of the last census.
  std::vector<MappedObject> objects_;
  std::map<std::uint64_t, std::vector<CopiedRange>> copies_;
  std::map<std::uint64_t, Followed> followed_;
  std::optional<Departed> largest_departed_;
  std::uint64_t highest_peak_bytes_ = 0, departed_bytes_ = 0, system_shared_bytes_ = 0;
  bool has_census_ = false;

  Cgroup cgroup_;
  CgroupFigure cgroup_figure_;

  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now(), looked_at_ = began_,
                                        counted_at_ = began_;
  std::chrono::nanoseconds balance_, last_cost_{};
};

}  // namespace hf::cli
