#include "cli/job/census.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <climits>
#include <utility>

#include "core/trace_format.hpp"
#include "os/file.hpp"

namespace hf::cli {
namespace {

constexpr std::size_t max_places = 4;
constexpr std::string_view deleted_mark = " (deleted)";

std::optional<struct stat> status_of_file(const std::string& path, ino_t inode = 0) {
  struct stat status {};
  const bool is_it = os::file_status(path.c_str(), status) == 0 && (inode == 0 || status.st_ino == inode);
  return is_it && S_ISREG(status.st_mode) ? std::optional(status) : std::nullopt;
}

// By ID. The fifteenth column is what is resident.
std::map<std::uint64_t, std::uint64_t> system_v_bytes() {
  std::map<std::uint64_t, std::uint64_t> segments;
  const std::string table = read_text("/proc/sysvipc/shm");
  for (std::string_view lines = table; !lines.empty();) {
    std::string_view line = take_until(lines, "\n");
    std::array<std::optional<std::uint64_t>, 15> columns;
    for (auto& column : columns) column = parse_number(next_word(line));
    if (columns[1] && columns.back()) segments[*columns[1]] = *columns.back();
  }
  return segments;
}

void add_place(MappedObject& object, std::uint64_t pid, std::uint64_t address) {
  if (object.places.size() < max_places && (object.places.empty() || object.places.back().pid != pid))
    object.places.push_back({pid, address});
}

}  // namespace

// File times are by a coarser clock.
Census::Census() : start_microseconds_(os::microseconds_since_1970() - 20'000) {
  const std::string mounts = read_text("/proc/self/mountinfo");
  for (std::string_view lines = mounts; !lines.empty();) {
    std::string_view line = take_until(lines, "\n");
    if (line.find(" - tmpfs ") == std::string_view::npos && line.find(" - hugetlbfs ") == std::string_view::npos)
      continue;
    std::array<std::string_view, 5> words;
    for (std::string_view& word : words) word = next_word(line);
    const auto major = static_cast<unsigned>(parse_number(take_until(words[2], ":")).value_or(0));
    memory_devices_.insert(makedev(major, static_cast<unsigned>(parse_number(words[2]).value_or(0))));
    memory_folders_.push_back(words[4] == "/" ? "/" : std::string(words[4]) + '/');
  }
  // The kernel's own tmpfs has anonymous and System V shared memory too.
  const int sample = memfd_create("", MFD_CLOEXEC);
  if (struct stat status{}; fstat(sample, &status) == 0) memory_devices_.insert(status.st_dev);
  close(sample);
  // A container has one of its own there.
  memory_folders_.insert(memory_folders_.end(), {"/memfd:", "/dev/shm/"});
}

bool Census::is_in_memory_folder(std::string_view path) const {
  return std::ranges::any_of(memory_folders_, [&](const std::string& folder) { return path.starts_with(folder); });
}

bool Census::is_new(const struct stat& status) const {
  return std::cmp_greater_equal(status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000, start_microseconds_);
}

void Census::add_mapping(const ProcessState& process, const SmapsEntry& mapping, ProcessCount& count) {
  const std::uint64_t hugetlb = mapping.own_hugetlb + mapping.shared_hugetlb;
  const std::uint64_t own = mapping.is_shared ? 0 : mapping.divided_anonymous();
  count.resident_bytes += mapping.resident + hugetlb;
  count.huge_bytes += mapping.huge + hugetlb;
  count.anonymous_bytes += mapping.anonymous + hugetlb;
  count.own_bytes += own + (mapping.is_shared ? 0 : mapping.own_hugetlb);
  if (!mapping.is_shared && mapping.anonymous != 0 && mapping.dirty != 0) count.written.push_back(mapping.span);
  const bool is_memory =
      (mapping.is_shared && (memory_devices_.contains(mapping.device) || mapping.name.starts_with("/dev/shm/"))) ||
      (mapping.is_shared ? hugetlb : mapping.shared_hugetlb) != 0;
  const bool is_system_v = mapping.name.starts_with("/SYSV");
  if ((!is_memory && (mapping.inode == 0 || mapping.divided <= own)) ||
      mapping.name.find(trace::extension) != std::string_view::npos) {
    return;
  }
  Object& object = objects_[{mapping.device, mapping.inode, is_system_v}];
  if (object.name.empty()) object.name = mapping.name;
  object.is_file = !is_memory && (object.is_file || object.places.empty());
  object.bytes = std::max(object.bytes + mapping.divided - own, hugetlb);
  const auto divided_huge = static_cast<std::uint64_t>(__uint128_t{mapping.huge} * mapping.divided /
                                                       std::max<std::uint64_t>(mapping.resident, 1));
  if (is_memory) object.huge_bytes = std::max({object.huge_bytes + divided_huge, mapping.huge, hugetlb});
  object.mapped_bytes += mapping.span.size();
  // One that is only open comes after those that map it.
  std::erase_if(object.places, [](const MappedObject::Place& place) { return place.address == 0; });
  add_place(object, process.pid, mapping.span.start);
  if (!is_memory || is_system_v || object.status || mapping.span.size() <= page_bytes) return;
  // The first takes a privilege.
  object.status =
      status_of_file(fmt::format("/proc/{}/map_files/{:x}-{:x}", process.pid, mapping.span.start, mapping.span.end));
  if (!object.status) object.status = status_of_file(process.folder + "root" + object.name, mapping.inode);
}

// No other file is asked about, since a network file system may not answer.
void Census::add_open_files(const ProcessState& process) {
  const os::File folder((process.folder + "fd").c_str(), O_RDONLY | O_DIRECTORY);
  std::array<char, PATH_MAX> target{};
  os::for_each_name(folder, [&](std::string_view number) {
    const ssize_t length = readlinkat(folder.descriptor(), number.data(), target.data(), target.size());
    const std::string_view path(target.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0)));
    if (!is_in_memory_folder(path) || path.find(trace::extension) != std::string_view::npos) return;
    const auto status = status_of_file(fmt::format("{}fd/{}", process.folder, number));
    if (!status || (!memory_devices_.contains(status->st_dev) && !path.starts_with("/dev/shm/"))) return;
    const Key key{status->st_dev, status->st_ino, false};
    if (!objects_.contains(key) && !is_new(*status)) return;
    Object& object = objects_[key];
    if (object.is_file) return;
    object.status = status;
    if (object.places.empty()) object.name = path, add_place(object, process.pid, 0);
  });
}

std::optional<ProcessCount> Census::add(const ProcessState& process) {
  const std::string text = read_text(process.folder + "smaps");
  // That of a process which has ended meanwhile is cut short.
  if (text.empty() || parse_number(first(read_text(process.folder + "statm"), 1)).value_or(0) == 0) return std::nullopt;
  ProcessCount count;
  for_each_mapping(text, [&](const SmapsEntry& mapping) { add_mapping(process, mapping, count); });
  add_open_files(process);
  return count;
}

std::vector<MappedObject> Census::finish() {
  std::erase_if(written_files_, [&](const auto& file) {
    const auto& [key, path] = file;
    if (objects_.contains(key)) return false;
    const auto status = status_of_file(path, std::get<1>(key));
    if (status) objects_[key].name = path, objects_[key].status = status;
    return !status;
  });
  std::optional<std::map<std::uint64_t, std::uint64_t>> segments;
  std::vector<MappedObject> list;
  for (auto& [key, object] : std::exchange(objects_, {})) {
    const auto [device, inode, is_system_v] = key;
    if (is_system_v && !segments) segments = system_v_bytes();
    if (is_system_v && segments->contains(inode)) object.bytes = segments->at(inode);
    if (object.status) {
      // Of an older file, the rest may be someone else's.
      const std::uint64_t most = is_new(*object.status) ? unlimited : object.mapped_bytes;
      object.bytes = std::min(static_cast<std::uint64_t>(object.status->st_blocks) * 512, most);
      if (is_new(*object.status) && object.status->st_nlink != 0) written_files_[key] = object.name;
    }
    if (object.name.ends_with(deleted_mark)) object.name.resize(object.name.size() - deleted_mark.size());
    object.huge_bytes = std::min(object.huge_bytes, object.bytes);
    if (object.bytes != 0) list.push_back(std::move(object));
  }
  std::ranges::sort(list, std::greater(), &MappedObject::bytes);
  return list;
}

}  // namespace hf::cli
