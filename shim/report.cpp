#include "shim/report.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "hooks/rules.hpp"
#include "host/auto/helper.hpp"
#include "host/huge_share.hpp"
#include "host/mappings/share.hpp"
#include "host/nodes.hpp"
#include "os/file.hpp"
#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/path_template.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/process.hpp"
#include "shim/cuda.hpp"
#include "shim/libc/other_allocator.hpp"

namespace hf::report {
namespace {

// Programs close standard error before they exit, and may open a file of their own in its place, or in our copy's.
class SavedStandardError {
 public:
  void save() noexcept {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    // High, so that the program's own descriptors get the numbers that they would have had.
    const auto lowest = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 1024) * 15 / 16);
    is_known_ = fstat(STDERR_FILENO, &file_) == 0;
    copy_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, lowest);
  }

  // A daemon must not keep its parent's pipe open.
  void close_copy() noexcept {
    if (is_same_file(copy_)) close(copy_);
    copy_ = -1;
  }

  void write(std::string_view text) const noexcept {
    const int descriptor = is_same_file(copy_) ? copy_ : STDERR_FILENO;
    if (is_same_file(descriptor)) os::write_all(descriptor, text);
  }

 private:
  bool is_same_file(int descriptor) const noexcept {
    struct stat file {};
    return is_known_ && fstat(descriptor, &file) == 0 && file.st_dev == file_.st_dev && file.st_ino == file_.st_ino;
  }

  struct stat file_ {};
  bool is_known_ = false;
  int copy_ = -1;
};

constinit SavedStandardError standard_error;
constinit std::array<char, NAME_MAX + 1> program{};
constinit bool is_forked = false;
constinit bool is_host_bypassed = false;

// The process that has yet to report. The child of vfork shares this memory, and is not it.
constinit std::atomic<pid_t> reporter = 0;

// Static, since the last thread may be on a small signal stack.
constinit std::array<char, statistics_text_bytes> text_buffer{};
constinit std::array<char, 2 * PATH_MAX> path_buffer{};
constinit std::array<char, 256> group_note{};
constinit std::array<RuleCount, max_rules> rule_counts{};

bool program_has_its_own_malloc() noexcept {
  const auto allocate = reinterpret_cast<decltype(&malloc)>(loader::symbol(RTLD_DEFAULT, "malloc"));
  const auto release = reinterpret_cast<decltype(&free)>(loader::symbol(RTLD_DEFAULT, "free"));
  const void* const ours = reinterpret_cast<const void*>(&start);
  const auto is_ours = [&](const void* code) { return loader::module_path(code) == loader::module_path(ours); };
  if (is_ours(reinterpret_cast<const void*>(allocate))) return false;
  // It may be a stub or a wrapper that ends up with us.
  const auto calls = [] {
    const auto host = read_counters()[Space::host];
    return host[Counter::allocations] + host[Counter::failures];
  };
  const std::uint64_t before = calls();
  release(allocate(1));
  return calls() == before;
}

std::span<const std::string_view> collect_notes(const Statistics& statistics,
                                                std::span<std::string_view> notes) noexcept {
  std::size_t count = 0;
  const PerCounter<std::uint64_t>& host = statistics.counts[Space::host];
  if (is_host_bypassed) notes[count++] = "the host space was bypassed: the program has a malloc of its own";
  if (other_allocator == OtherAllocator::sanitizer)
    notes[count++] = "the host space was bypassed: a sanitizer has to see every block";
  if (other_allocator == OtherAllocator::called_by_name)
    notes[count++] = "the host space was bypassed: the program calls another allocator by name";
  if (host[Counter::fallbacks] + host[Counter::failures] != 0 || config.policy(Space::host).is_auto()) {
    for (const PageSource source : config.page_sources) {
      if (const auto reason = machine::why_unavailable(source)) notes[count++] = *reason;
    }
  }
  if (huge_share::is_unavailable()) {
    notes[count++] = machine::hides_huge_pages() ? "this kernel does not say which pages of a process are of 2 MiB"
                                                 : "measuring the huge share needs /proc and Linux 6.7 or later";
  }
  if (const auto shortcoming = helper::shortcoming()) notes[count++] = *shortcoming;
  if (const auto shortcoming = cuda::shortcoming()) notes[count++] = *shortcoming;
  if (!config.device_group.empty() && is_worth_showing(Space::device, statistics.counts[Space::device]))
    notes[count++] = Writer(group_note)("the device limit is shared with the group ", config.device_group).view();
  if (statistics.counts[Space::pinned][Counter::huge_requests] != 0 && !machine::can_collapse()) {
    notes[count++] = "pinned blocks get transparent huge pages only on Linux 6.1 or later, with 4 KiB pages";
  }
  return notes.first(count);
}

int write_file(const Writer& path, int flags, std::string_view text) noexcept {
  if (path.overflowed()) return ENAMETOOLONG;
  // /dev/stdout may stand for a file that the program has written to.
  struct stat target {
  }, stream{};
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    if (stat(path.c_str(), &target) == 0 && fstat(descriptor, &stream) == 0 && target.st_dev == stream.st_dev &&
        target.st_ino == stream.st_ino) {
      return os::write_all(descriptor, text);
    }
  }
  const os::File file(path.c_str(), O_WRONLY | O_CREAT | flags, 0666);
  return file.error() != 0 ? file.error() : os::write_all(file.descriptor(), text);
}

int write_named_file(const Statistics& statistics, std::string_view json, Writer& path) noexcept {
  const std::string_view pattern = config.statistics_path;
  const Identity identity = process::identity();
  process::expand(pattern, path);
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (pattern.ends_with('/') || (exists && S_ISDIR(status.st_mode))) {
    begin_own_file(statistics.program, identity, path);
    const std::size_t stem_size = path.view().size();
    int error = EEXIST;
    for (unsigned number = 1; error == EEXIST; ++number)
      error = write_file(path.cut(stem_size)(number, ".json"), O_EXCL, json);
    return error;
  }
  // A forked child would overwrite its parent's file, and a rank that of the others.
  if (is_forked && !has_field(pattern, 'p')) return 0;
  const bool is_stream =
      (exists && !S_ISREG(status.st_mode)) || pattern.starts_with("/dev/std") || pattern.starts_with("/dev/fd/");
  // Processes on two hosts can have one pid.
  const bool is_shared = !has_field(pattern, 'r') && (exists || !has_field(pattern, 'p'));
  if (identity.rank != 0 && statistics.place->ranks > 1 && is_shared && !is_stream) {
    const std::string_view extension = pattern.ends_with(".json") ? ".json" : "";
    path.cut(path.view().size() - extension.size())(".rank", identity.rank, extension);
  }
  return write_file(path, O_TRUNC, json);
}

void write_files(const Statistics& statistics) noexcept {
  Writer json(text_buffer);
  write_json(statistics, json);
  if (!config.run_folder.empty()) {
    // The time tells apart two processes with one pid. The folder is gone if `hugefirst run` has already ended.
    Writer path(path_buffer);
    write_file(path(config.run_folder, '/', statistics.hostname, '-', statistics.pid, '-', os::monotonic_time().count(),
                    ".json"),
               O_EXCL, json.view());
  }
  if (config.statistics_path.empty()) return;
  Writer path(path_buffer);
  if (const int error = write_named_file(statistics, json.view(), path)) {
    Writer line(text_buffer);
    line("hugefirst: cannot write statistics to ", Printable{path.view()}, ": ", libc::error_text(error), '\n');
    standard_error.write(line.view());
  }
}

void print_summary(const Statistics& statistics) noexcept {
  const std::optional<PlaceInJob>& place = statistics.place;
  const bool is_one_of_many = place && place->ranks > 1;
  if (is_one_of_many && place->rank != 0) return;
  Writer summary(text_buffer);
  write_summary(statistics, summary);
  if (is_one_of_many)
    summary("  note: this is rank 0 of ", Grouped{place->ranks},
            "; start each rank with `hugefirst run` for the sum\n");
  standard_error.write(summary.view());
}

}  // namespace

void start() noexcept {
  if (!config.reports()) return;
  if (config.prints_summary || !config.statistics_path.empty()) standard_error.save();
  Writer{program}(program_invocation_short_name);
  is_host_bypassed = program_has_its_own_malloc();
  reporter = getpid();
}

void restart_in_child() noexcept {
  restart_counters();
  mappings::share::restart_in_child();
  rules::restart_counts();
  if (!config.reports()) return;
  nodes::restart_in_child();
  standard_error.close_copy();
  is_forked = true;
  reporter = getpid();
}

void finish(Ending ending) noexcept {
  pid_t pid = reporter == 0 ? -1 : getpid();
  if (!reporter.compare_exchange_strong(pid, 0)) return;
  huge_share::measure_live_memory();
  mappings::share::measure_nodes();
  mappings::share::measure_live();

  const auto host = policy_name(config.policy(Space::host)), device = policy_name(config.policy(Space::device)),
             pinned = policy_name(config.policy(Space::pinned));
  std::array<std::string_view, 16> notes;
  Statistics statistics{.program = program.data(),
                        .hostname = process::identity().hostname,
                        .pid = static_cast<std::uint64_t>(pid),
                        .place = process::place(),
                        .device_group = config.device_group,
                        .policies = {host.view(), device.view(), pinned.view()},
                        .counts = read_counters(),
                        .bytes_by_node = nodes::measured(),
                        .rules = rules::read_counts(rule_counts),
                        .notes = {}};
  statistics.notes = collect_notes(statistics, notes);

  write_files(statistics);
  // Every subshell ends by _exit, and each would print a table.
  if (config.prints_summary && !(is_forked && ending == Ending::quick_exit)) print_summary(statistics);
}

}  // namespace hf::report
