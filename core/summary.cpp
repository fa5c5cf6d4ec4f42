// The summary is a table with a column for each space that was used, and a row for each thing worth saying.
#include <algorithm>
#include <numeric>
#include <utility>

#include "core/size.hpp"
#include "core/statistics.hpp"

namespace hf {
namespace {

using Counts = PerCounter<std::uint64_t>;
using Cell = Text<80>;

enum class Shown { always, unless_zero };

struct Row {
  std::string_view label;
  Counter counter;
  Shown shown = Shown::unless_zero;
};

constexpr std::array rows = {
    Row{"allocations", Counter::allocations, Shown::always},
    Row{"  managed", Counter::managed_allocations},
    Row{"  async", Counter::async_allocations},
    Row{"  from pools", Counter::pool_allocations},
    Row{"  virtual memory", Counter::virtual_allocations},
    Row{"  arrays", Counter::array_allocations},
    Row{"  registered", Counter::registrations},
    Row{"  served by hooks", Counter::hook_allocations},
    Row{"peak", Counter::peak_bytes, Shown::always},
    Row{"asked for huge pages", Counter::huge_requests, Shown::always},
    Row{"got huge pages", Counter::huge_allocations, Shown::always},
    Row{"fall-backs", Counter::fallbacks, Shown::always},
    Row{"failures", Counter::failures, Shown::always},
    Row{"refused by a limit", Counter::limit_refusals},
    Row{"cache hits", Counter::cache_hits},
    Row{"P2P blocks", Counter::p2p_allocations},
    Row{"P2P fall-backs", Counter::p2p_fallbacks},
    Row{"measured huge share", Counter::measured_bytes, Shown::always},
};

void write_cell(Counter counter, const Counts& counts, Writer& cell) noexcept {
  const std::uint64_t value = counts[counter];
  if (counter == Counter::peak_bytes) {
    cell(Bytes{value});
  } else if (counter != Counter::measured_bytes) {
    cell(Grouped{value});
  } else if (value == 0) {
    cell('-');
  } else {
    cell(percent(counts[Counter::measured_huge_bytes], value), '%');
  }
}

void write_mappings(const Counts& host, Writer& out) noexcept {
  if (host[Counter::mapped_peak_bytes] < huge_page_bytes) return;
  out("  mapped outside malloc: ", Bytes{host[Counter::mapped_peak_bytes]}, " at the peak");
  if (const std::uint64_t measured = host[Counter::mapped_measured_bytes]; measured != 0)
    out(", measured huge share ", percent(host[Counter::mapped_measured_huge_bytes], measured), '%');
  out('\n');
}

void write_shared(const Counts& host, Writer& out) noexcept {
  if (const std::uint64_t bytes = host[Counter::shared_bytes]; bytes >= huge_page_bytes)
    out("  shared memory in one process: ", Bytes{bytes}, " at most, measured huge share ",
        percent(host[Counter::shared_huge_bytes], bytes), "%\n");
}

void write_nodes(Space space, const BytesByNode& bytes, Writer& out) noexcept {
  const std::uint64_t whole = std::accumulate(bytes.begin(), bytes.end(), std::uint64_t{0});
  if (whole == 0) return;
  out("  measured ", space_names[space], " memory by NUMA node");
  char separator = ':';
  for (std::size_t node = 0; node < bytes.size(); ++node) {
    if (bytes[node] != 0) out(std::exchange(separator, ','), ' ', percent(bytes[node], whole), "% on ", node);
  }
  out('\n');
}

void write_settling(const Counts& host, Writer& out) noexcept {
  if (host[Counter::settled_pinned_bytes] + host[Counter::settled_locked_bytes] + host[Counter::left_pageable_bytes] ==
      0)
    return;
  out("  settled: ", Bytes{host[Counter::settled_pinned_bytes]}, " pinned, ",
      Bytes{host[Counter::settled_locked_bytes]}, " locked, ", Bytes{host[Counter::left_pageable_bytes]},
      " left pageable\n");
  for (const Row& reason :
       {Row{"not pinned: not copied to or from a GPU, or only a small part was", Counter::uncopied_bytes},
        Row{"not pinned: over the pin limit", Counter::over_pin_limit_bytes},
        Row{"not pinned: the driver refused, or no context was current", Counter::pin_refused_bytes},
        Row{"not locked: over the locked-memory limit (ulimit -l)", Counter::lock_refused_bytes}}) {
    if (host[reason.counter] != 0) out("    ", Bytes{host[reason.counter]}, ' ', reason.label, '\n');
  }
}

void pad(Writer& out, std::size_t used, std::size_t width) noexcept {
  for (; used < width; ++used) out(' ');
}

template <class Fill>
void write_row(const Statistics& statistics, std::string_view label, Writer& out, Fill fill) noexcept {
  out("  ", label);
  pad(out, label.size(), 20);
  for (const Space space : spaces) {
    if (!is_worth_showing(space, statistics.counts[space])) continue;
    Cell cell;
    fill(space, cell);
    pad(out, cell.view().size(), std::max<std::size_t>(statistics.policies[space].size(), 13) + 2);
    out(cell.view());
  }
  out('\n');
}

}  // namespace

void write_summary(const Statistics& statistics, Writer& out) noexcept {
  out("hugefirst: ", Printable{statistics.program});
  if (statistics.processes == 1) out(" (pid ", statistics.pid, ")\n");
  if (statistics.processes > 1) out(" (", Grouped{statistics.processes}, " processes; peak of the largest)\n");

  out(statistics.opening);
  if (statistics.resident.bytes != 0) {
    write_peak(statistics.resident, out("  resident peak: "));
    out('\n');
  }
  out(statistics.lead);

  // So that the blocks' peak and share are not taken for the process's.
  write_row(statistics, statistics.resident.bytes != 0 ? "its blocks alone" : "", out,
            [](Space space, Writer& cell) { cell(space_names[space]); });
  write_row(statistics, "policy", out, [&](Space space, Writer& cell) { cell(Printable{statistics.policies[space]}); });
  for (const Row& row : rows) {
    const auto is_zero = [&](Space space) { return statistics.counts[space][row.counter] == 0; };
    if (row.shown == Shown::unless_zero && std::ranges::all_of(spaces, is_zero)) continue;
    write_row(statistics, row.label, out,
              [&](Space space, Writer& cell) { write_cell(row.counter, statistics.counts[space], cell); });
  }

  write_mappings(statistics.counts[Space::host], out);
  write_shared(statistics.counts[Space::host], out);
  for (const Space space : spaces) write_nodes(space, statistics.bytes_by_node[space], out);
  write_settling(statistics.counts[Space::host], out);
  std::size_t number = 0;
  for (const RuleCount& rule : statistics.rules) {
    out("  rule ", ++number);
    if (rule.matches == 0) out(" never matched");
    if (rule.matches != 0) out(" matched ", Grouped{rule.matches}, rule.matches == 1 ? " time" : " times");
    out(": ", Printable{rule.text}, '\n');
  }
  for (const PluginRow& row : statistics.plugin_rows) {
    out("  ", Printable{row.label}, ": ");
    (row.kind & HUGEFIRST_ROW_BYTES) != 0 ? out(Bytes{row.value}, '\n') : out(Grouped{row.value}, '\n');
  }
  for (const std::string_view note : statistics.notes) out("  note: ", Printable{note}, '\n');
}

}  // namespace hf
