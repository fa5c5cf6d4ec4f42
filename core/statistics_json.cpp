#include "core/statistics.hpp"

namespace hf {

void write_json(const Statistics& statistics, Writer& out) noexcept {
  out("{\n  \"format\": ", statistics_format, ",\n  \"program\": ", JsonString{statistics.program},
      ",\n  \"hostname\": ", JsonString{statistics.hostname}, ",\n  \"pid\": ", statistics.pid);
  if (statistics.place) out(",\n  \"rank\": ", statistics.place->rank, ",\n  \"ranks\": ", statistics.place->ranks);
  for (const BatchField& field : batch_fields) {
    if (const auto id = statistics.job.*field.member) out(",\n  \"", field.key, "\": ", *id);
  }
  if (statistics.is_forked) out(",\n  \"forked\": true");
  out(",\n  \"ending\": ", JsonString{statistics.has_exited ? "exited" : "unfinished"},
      ",\n  \"start_ticks\": ", statistics.start_ticks,
      ",\n  \"start_unix_microseconds\": ", statistics.start_microseconds,
      ",\n  \"end_unix_microseconds\": ", statistics.end_microseconds,
      ",\n  \"resident_peak_bytes\": ", statistics.resident.bytes);
  if (statistics.resident.huge_bytes) out(",\n  \"huge_bytes_at_peak\": ", *statistics.resident.huge_bytes);
  if (!statistics.run.empty()) out(",\n  \"run\": ", JsonString{statistics.run});
  if (!statistics.device_group.empty()) out(",\n  \"device_group\": ", JsonString{statistics.device_group});
  for (const Space space : spaces) {
    out(",\n  \"", space_names[space], "\": {\n    \"policy\": ", JsonString{statistics.policies[space]});
    for (const CounterKey& key : counter_keys) {
      if ((key.spaces & bit(space)) != 0) out(",\n    \"", key.name, "\": ", statistics.counts[space][key.counter]);
    }
    std::span<const std::uint64_t> by_node = statistics.bytes_by_node[space];
    while (!by_node.empty() && by_node.back() == 0) by_node = by_node.first(by_node.size() - 1);
    for (const std::uint64_t& bytes : by_node)
      out(&bytes == by_node.data() ? ",\n    \"measured_bytes_by_node\": [" : ", ", bytes);
    out(by_node.empty() ? "" : "]", "\n  }");
  }
  for (const PluginRow& row : statistics.plugin_rows) {
    out(&row == statistics.plugin_rows.data() ? ",\n  \"plugin_rows\": [\n" : ",\n",
        "    {\"label\": ", JsonString{row.label}, ", \"value\": ", row.value, ", \"kind\": ", row.kind,
        &row == &statistics.plugin_rows.back() ? "}\n  ]" : "}");
  }
  out(",\n  \"rules\": [");
  for (const RuleCount& rule : statistics.rules) {
    out(&rule == statistics.rules.data() ? "\n" : ",\n", "    {\"text\": ", JsonString{rule.text},
        ", \"matches\": ", rule.matches, '}');
  }
  out(statistics.rules.empty() ? "" : "\n  ", "],\n  \"notes\": [");
  for (const std::string_view& note : statistics.notes) {
    out(&note == statistics.notes.data() ? "\n    " : ",\n    ", JsonString{note});
  }
  out(statistics.notes.empty() ? "" : "\n  ", "]\n}\n");
}

}  // namespace hf
