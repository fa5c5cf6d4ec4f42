#include "shim/report.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "hooks/plugin_rows.hpp"
#include "hooks/rules.hpp"
#include "host/background/thread.hpp"
#include "host/common/nodes.hpp"
#include "host/mappings/share.hpp"
#include "host/pages/huge_share.hpp"
#include "os/descriptors.hpp"
#include "os/file.hpp"
#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/path_template.hpp"
#include "os/statistics_file.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/process.hpp"
#include "runtime/resident_peak.hpp"
#include "shim/cuda.hpp"
#include "shim/libc/other_allocator.hpp"
#include "shim/partial_schedule.hpp"
#include "shim/record.hpp"
#include "shim/summary_stream.hpp"

namespace hf::report {
namespace {

constinit std::array<char, NAME_MAX + 1> program{};
constinit bool is_forked = false;
constinit bool is_host_bypassed = false;
constinit std::uint64_t start_ticks = 0, start_microseconds = 0;
constinit PartialSchedule partial_records;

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
    notes[count++] = machine::hides_huge_pages()  ? "this kernel does not say which pages of a process are of 2 MiB"
                     : os::sandbox::is_filtered() ? "the huge share of blocks is not measured under a seccomp filter"
                                                  : "measuring the huge share needs /proc and Linux 6.7 or later";
  }
  if (const auto shortcoming = background::shortcoming()) notes[count++] = *shortcoming;
  if (const auto shortcoming = cuda::shortcoming()) notes[count++] = *shortcoming;
  if (!config.device_group.empty() && is_worth_showing(Space::device, statistics.counts[Space::device]))
    notes[count++] = Writer(group_note)("the device limit is shared with the group ", config.device_group).view();
  if (statistics.counts[Space::pinned][Counter::huge_requests] != 0 && !machine::can_collapse()) {
    notes[count++] = "pinned blocks get transparent huge pages only on Linux 6.1 or later, with 4 KiB pages";
  }
  return notes.first(count);
}

// After the path of the user's own file, if that is a regular one: the command may have more to put in it.
void write_for_run(std::string_view users_path, std::string_view json) noexcept {
  // The time tells apart two processes with one pid. The folder is gone if `hugefirst run` has already ended.
  const Text<KiB> path(config.run_folder, '/', os::call(SYS_getpid), '-', os::monotonic_time().count(), ".json");
  const std::array<std::string_view, 3> parts = {users_path, {"\0", 1}, json};
  os::with_own_descriptors(
      [&] { os::write_all(os::File(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600).descriptor(), parts); });
}

void write_files(const Statistics& statistics, Stage stage) noexcept {
  if (config.run_folder.empty() && config.statistics_path.empty()) return;
  Writer json(text_buffer);
  // A section may have given this process a destination of its own.
  const bool is_record = stage == Stage::partial && !config.run_folder.empty();
  if (is_record) json(config.statistics_path, '\0', process::starting_folder(), '\0');
  write_json(statistics, json);
  if (is_record) return record::move_to_file(json.view());
  if (!config.run_folder.empty()) record::remove_file();
  const Author author{statistics.program, process::identity(), start_ticks, is_forked};
  Writer path(path_buffer);
  const Written written = config.statistics_path.empty()
                              ? Written{}
                              : write_statistics(config.statistics_path, author, stage, json.view(), path);
  if (stage == Stage::partial) return;
  if (!config.run_folder.empty()) write_for_run(written.is_file && written.error == 0 ? path.view() : "", json.view());
  Writer line(text_buffer);
  if (written.error != 0) {
    line("hugefirst: cannot write statistics to ", Printable{path.view()}, ": ", libc::error_text(written.error), '\n');
  } else if (written.has_given_way && author.identity.rank == 0) {
    line("hugefirst: another task of the array has that file, so the statistics are in ", Printable{path.view()},
         "; put %a in the path\n");
  }
  summary_stream::write(line.view());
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
  summary_stream::write(summary.view());
}

// Takes no lock, and allocates nothing.
void publish(Stage stage, const ResidentPeak& resident, bool prints) noexcept {
  const auto host = policy_name(config.policy(Space::host)), device = policy_name(config.policy(Space::device)),
             pinned = policy_name(config.policy(Space::pinned));
  const Identity identity = process::identity();
  // Static, as the buffers are.
  static constinit std::array<std::string_view, 16> notes{};
  static constinit Statistics statistics;
  statistics.program = program.data();
  statistics.hostname = identity.hostname;
  statistics.pid = identity.pid;
  statistics.place = process::place();
  statistics.job = identity.job;
  statistics.has_exited = stage == Stage::last;
  statistics.is_forked = is_forked;
  if (start_ticks == 0) start_ticks = machine::start_ticks();
  statistics.start_ticks = start_ticks;
  statistics.start_microseconds = start_microseconds;
  statistics.end_microseconds = os::microseconds_since_1970();
  statistics.resident = resident;
  statistics.run = first(config.trace_run, 256);
  statistics.device_group = config.device_group;
  statistics.policies = {host.view(), device.view(), pinned.view()};
  statistics.counts = read_counters();
  statistics.bytes_by_node = nodes::measured();
  statistics.rules = rules::read_counts(rule_counts);
  statistics.plugin_rows = plugin_rows::read();
  statistics.notes = stage == Stage::last ? collect_notes(statistics, notes) : std::span<const std::string_view>();
  write_files(statistics, stage);
  if (prints) print_summary(statistics);
}

std::uint64_t counted_peak_bytes() noexcept {
  std::uint64_t bytes = 0;
  for (const Space space : spaces) bytes += counters[space][Counter::peak_bytes].load(std::memory_order_relaxed);
  return bytes;
}

void write_partial_if_due(std::uint64_t resident_bytes, std::uint64_t now) noexcept {
  if (!config.run_folder.empty() || config.statistics_path.empty()) return;
  if (!partial_records.takes_turn(resident_bytes + counted_peak_bytes(), now) || reporter != os::call(SYS_getpid))
    return;
  const os::SavedErrno saved;
  publish(Stage::partial, resident_peak::so_far(), false);
}

void begin_process(std::uint64_t inherited_bytes) noexcept {
  start_ticks = 0;
  start_microseconds = os::microseconds_since_1970();
  partial_records.restart(inherited_bytes, static_cast<std::uint64_t>(os::monotonic_time().count() / 1000));
  reporter = getpid();
}

}  // namespace

void start() noexcept {
  if (!config.reports()) return;
  if (config.prints_summary || !config.statistics_path.empty()) summary_stream::start();
  Writer{program}(program_invocation_short_name);
  is_host_bypassed = program_has_its_own_malloc();
  begin_process(0);
}

void announce() noexcept {
  if (!config.reports()) return;
  if (!config.run_folder.empty()) publish(Stage::partial, {}, false);
  resident_peak::start(write_partial_if_due);
}

void restart_in_child() noexcept {
  restart_counters();
  mappings::share::restart_in_child();
  rules::restart_counts();
  plugin_rows::restart_in_child();
  if (!config.reports()) return;
  nodes::restart_in_child();
  summary_stream::restart_in_child();
  is_forked = true;
  begin_process(resident_peak::so_far().bytes + counted_peak_bytes());
  resident_peak::restart_in_child();
  if (!config.run_folder.empty()) publish(Stage::partial, {}, false);
}

void finish(Ending ending) noexcept {
  pid_t pid = reporter == 0 ? -1 : getpid();
  if (!reporter.compare_exchange_strong(pid, 0)) return;
  const os::ProgramsDescriptors at_exit;
  const ResidentPeak resident = resident_peak::finish();
  huge_share::measure_live_memory();
  mappings::share::measure_nodes();
  mappings::share::measure_live();
  // Every subshell ends by _exit, and each would print a table.
  publish(Stage::last, resident, config.prints_summary && !(is_forked && ending == Ending::quick_exit));
}

}  // namespace hf::report
