#include "cli/job/node_record.hpp"

#include <unistd.h>

#include <climits>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"
#include "os/file.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

// The long lists are of arrays, which take a third of the room.
void to_json(nlohmann::json& json, const Series::Point& point) { json = {point.microseconds, point.bytes}; }
void from_json(const nlohmann::json& json, Series::Point& point) { point = {json.at(0), json.at(1)}; }
void to_json(nlohmann::json& json, const CopiedRange& range) { json = {range.start, range.end, range.bytes}; }
void from_json(const nlohmann::json& json, CopiedRange& range) { range = {json.at(0), json.at(1), json.at(2)}; }
void to_json(nlohmann::json& json, const MappedObject::Place& place) { json = {place.pid, place.address}; }
void from_json(const nlohmann::json& json, MappedObject::Place& place) { place = {json.at(0), json.at(1)}; }
void to_json(nlohmann::json& json, const Series& series) { json = series.points; }
void from_json(const nlohmann::json& json, Series& series) { json.get_to(series.points); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SeenProcess, pid, parent_pid, start_ticks, start_microseconds,
                                                last_microseconds, peak_bytes, sampled_resident_bytes,
                                                sampled_huge_bytes, is_forked, has_ended, is_untraced, program, command,
                                                resident)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ProcessShare, pid, start_ticks, bytes, copies)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MappedObject, name, bytes, huge_bytes, is_file, places)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(JobMoment, microseconds, bytes, private_bytes, shared_bytes,
                                                page_table_bytes, shared_huge_bytes, file_bytes, is_from_cgroup,
                                                processes, objects)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeRecord, format, hostname, name, limit_bytes, has_cgroup_limit, held,
                                                peak, processes, already_resident, out_of_memory_microseconds)

void Series::add(std::uint64_t microseconds, std::uint64_t bytes, std::size_t max_points) {
  if (!points.empty()) {
    Point& last = points.back();
    if (std::max(bytes, last.bytes) - std::min(bytes, last.bytes) <= last.bytes / 128) {
      last.bytes = std::max(last.bytes, bytes);
      return;
    }
    microseconds = std::max(microseconds, last.microseconds);
  }
  points.push_back({microseconds, bytes});
  if (points.size() <= max_points) return;
  // The two neighbours that make the least difference become one.
  const auto error_at = [&](std::size_t i) {
    const std::size_t lower = points[i].bytes < points[i + 1].bytes ? i : i + 1;
    return static_cast<double>(points[2 * i + 1 - lower].bytes - points[lower].bytes) *
           static_cast<double>(points[lower + 1].microseconds - points[lower].microseconds);
  };
  std::size_t best = 0;
  for (std::size_t i = 1; i + 2 < points.size(); ++i) best = error_at(i) < error_at(best) ? i : best;
  points[best].bytes = std::max(points[best].bytes, points[best + 1].bytes);
  points.erase(points.begin() + static_cast<std::ptrdiff_t>(best) + 1);
}

std::uint64_t Series::highest(std::uint64_t from, std::uint64_t to) const {
  std::uint64_t bytes = 0;
  for (const Point& point : points) {
    if (point.microseconds > to) break;
    bytes = point.microseconds <= from ? point.bytes : std::max(bytes, point.bytes);
  }
  return bytes;
}

std::string new_record_name(std::string_view program) {
  const std::string host = host_name();
  Text<PATH_MAX> name;
  add_own_name(program, {static_cast<std::uint64_t>(getpid()), host}, name);
  return fmt::format("{}{}{}", after(name.view(), 1), std::time(nullptr), NodeRecord::extension);
}

NodeRecord read_node_record(const std::filesystem::path& path) {
  const auto refusal = [&](std::string_view cause) {
    return Failure(1, "cannot read {}: {}", printable(path.string()), cause);
  };
  std::ifstream file(path);
  if (!file) throw refusal(std::strerror(errno));
  try {
    // Copying a value takes stack for each level.
    const auto json = nlohmann::json::parse(
        file, [](int depth, nlohmann::json::parse_event_t, nlohmann::json&) { return depth < 16; });
    if (json.at("format").get<std::uint64_t>() > NodeRecord::latest_format)
      throw refusal("it is from a later hugefirst");
    return json;
  } catch (const nlohmann::json::exception&) {
    throw refusal("it is damaged, or is no record of a job");
  }
}

int write_node_record(const NodeRecord& record, const std::filesystem::path& path) {
  const std::string text = nlohmann::json(record).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const std::string part = path.string() + ".part";
  int error = 0;
  {
    const os::File file(part.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
    error = file.error() != 0 ? file.error() : os::write_all(file.descriptor(), text);
  }
  if (error == 0) error = os::rename_file(part.c_str(), path.c_str());
  if (error != 0) os::remove_file(part.c_str());
  return error;
}

}  // namespace hf::cli
