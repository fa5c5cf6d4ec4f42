// The JSON trace event format. Two hosts may share a pid, so processes are numbered in order.
#include <hugefirst/hook.h>

#include "cli/common/failure.hpp"
#include "cli/report/document.hpp"
#include "cli/report/exports.hpp"
#include "core/policy.hpp"

namespace hf::cli {
namespace {

class TraceEvents {
 public:
  TraceEvents(Symbols& symbols, std::uint32_t space_bits, std::ostream& out)
      : symbols_(symbols), space_bits_(space_bits), out_(out) {}

  void begin(const Process& process) {
    const ProcessIdentity& identity = process.identity;
    ++process_number_;
    delay_microseconds_ = process.delay_microseconds;
    const std::string rank = identity.rank ? fmt::format("rank {}, ", *identity.rank) : "";
    write("M", "process_name", 0,
          {{"args",
            {{"name", fmt::format("{} ({}pid {} on {})", identity.program, rank, identity.pid, identity.hostname)}}}});
  }

  void add_block(const Event& event, std::uint64_t end_microseconds) {
    if ((event.attributes.space & space_bits_) == 0) return;
    const std::string_view space = traced_names[Space{event.attributes.space}];
    Json fields = {{"cat", space}, {"id", fmt::format("{:#x}", ++blocks_)}};
    Json& arguments = (fields["args"] = describe(event));
    for (const auto& [name, flag] : {std::pair<const char*, std::uint32_t>{"huge", HUGEFIRST_BLOCK_HUGE},
                                     {"fell_back", HUGEFIRST_BLOCK_FELL_BACK},
                                     {"p2p", HUGEFIRST_BLOCK_P2P},
                                     {"cache_hit", trace::cache_hit}}) {
      arguments[name] = (event.attributes.flags & flag) != 0;
    }
    const std::string name = fmt::format("{} blocks", space);
    write("b", name, event.microseconds, fields);
    fields.erase("args");
    write("e", name, end_microseconds, fields);
  }

  void add_instant(const Event& event) {
    constexpr std::array settled = {"left pageable", "locked", "pinned"};
    const bool is_failure = event.op == trace::Op::fail;
    if (((is_failure ? event.attributes.space : bit(Space::host)) & space_bits_) == 0) return;
    write(
        "i",
        is_failure ? fmt::format("{} failure", traced_names[Space{event.attributes.space}]) : settled[event.numbers[3]],
        event.microseconds, {{"s", "p"}, {"args", describe(event)}});
  }

  // They may overlap, so each is an asynchronous slice.
  void add_region(const Region& region) {
    Json fields = {{"cat", "region"}, {"id", fmt::format("{:#x}", ++blocks_)}};
    Json arguments = {{"has_ended", region.has_ended}};
    const auto add = [&](const std::string& place, RegionChange change) {
      arguments.update({{place + " peak_bytes", change.peak_bytes}, {place + " growth_bytes", change.growth_bytes}});
    };
    if (region.has_ended) add("host", region.host);
    for (const auto& [device, change] : region.gpus) add(fmt::format("GPU {}", device), change);
    Json first = fields;
    first["args"] = arguments;
    write("b", region.name, region.from, first);
    write("e", region.name, region.to, fields);
  }

  void add_counters(const Analysis& analysis) {
    const Timeline& timeline = analysis.timeline;
    for (std::size_t series = 0; series < Timeline::series.size(); ++series) {
      if (series < traced_spaces.size() && (bit(traced_spaces[series]) & space_bits_) == 0) continue;
      std::uint64_t last = 0, microseconds = analysis.first_microseconds;
      for (const Timeline::Values& step : timeline.steps()) {
        if (const std::uint64_t bytes = whole(step[series]); std::exchange(last, bytes) != bytes) {
          write("C", Timeline::series[series], microseconds, {{"args", {{"bytes", bytes}}}});
        }
        microseconds += timeline.step_microseconds();
      }
    }
  }

 private:
  Json describe(const Event& event) {
    std::string stack;
    for (const Symbol* const symbol : symbols_.site_of(event.stack(), 8)) stack += symbol->function + '\n';
    Json json = {{"size", event.size()}, {"thread", event.thread}, {"stack", stack}};
    if (event.op != trace::Op::fail)
      json["address"] = fmt::format(
          "{:#x}",
          event.addresses[0] - (event.attributes.call == trace::tensor_call && event.op != trace::Op::settle ? 1 : 0));
    if (event.op == trace::Op::settle) return json;
    json["device"] = event.attributes.device;
    json["policy"] = policy_name(Policy{event.attributes.policy}).view();
    return json;
  }

  void write(std::string_view phase, std::string_view name, std::uint64_t microseconds, Json fields) {
    fields.update({{"ph", phase},
                   {"name", name},
                   {"ts", delay_microseconds_ + microseconds},
                   {"pid", process_number_},
                   {"tid", process_number_}});
    out_ << (std::exchange(is_first_, false) ? "{\"traceEvents\": [\n" : ",\n") << dump(fields);
  }

  Symbols& symbols_;
  std::uint32_t space_bits_;
  std::ostream& out_;
  std::uint64_t process_number_ = 0, delay_microseconds_ = 0, blocks_ = 0;
  bool is_first_ = true;
};

}  // namespace

void write_perfetto(Job& job, CallTree& tree, Symbols& symbols, const TimeRange& range, std::uint32_t space_bits,
                    std::ostream& out) {
  TraceEvents events(symbols, space_bits, out);
  const auto before = [&](const Process& process) {
    events.begin(process);
    return Observer{[&](const Event& event) { events.add_instant(event); },
                    [&](const Event& event, std::uint64_t end) { events.add_block(event, end); },
                    [&](const Region& region) { events.add_region(region); }};
  };
  read_events(job, tree,
              {range, false, before, [&](const Process& process) { events.add_counters(process.analysis); }});
  out << "\n]}\n";
}

}  // namespace hf::cli
