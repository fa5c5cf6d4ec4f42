#include "trace/folder.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include "core/trace_format.hpp"
#include "os/descriptors.hpp"

namespace hf::trace::folder {
namespace {

struct Found {
  std::string_view name;
  std::size_t bytes;
  // Those with the highest go first. 0 is for a running process's newer file, which stays.
  std::size_t rank;
};

// "PROGRAM-HOST-PID-N.trace", as the part before the PID, and the PID.
std::pair<std::string_view, std::uint64_t> split_name(std::string_view name) noexcept {
  name = first(name, name.rfind('-'));
  return {first(name, name.rfind('-')), parse_number(after(name, name.rfind('-') + 1)).value_or(0)};
}

// Four to a doubling of the age.
std::size_t rank_by_age(const struct stat& status, std::uint64_t now) noexcept {
  const auto changed = static_cast<std::uint64_t>(status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000);
  const std::uint64_t age = saturating_minus(now, changed) | 4U;
  const auto bits = static_cast<std::size_t>(std::bit_width(age));
  return 4 * bits + (age >> (bits - 3) & 3U);
}

template <class Visit>
void for_each_trace(const os::File& folder, std::string_view host, std::uint64_t now, Visit visit) noexcept {
  struct stat own {};
  const bool has_proc = os::file_status("/proc/self", own) == 0;
  os::for_each_name(folder, [&](std::string_view name) {
    const bool is_older = name.ends_with(older_extension);
    const auto [stem, pid] = split_name(name);
    struct stat status {};
    if ((!is_older && !name.ends_with(extension)) || !stem.ends_with(host) || pid == 0 || pid > INT_MAX ||
        os::call(SYS_newfstatat, folder.descriptor(), name.data(), &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        (status.st_mode & prunable_bit) == 0) {
      return;
    }
    struct stat process {};
    const bool has_ended = has_proc && os::file_status(Text<32>("/proc/", pid).c_str(), process) == ENOENT;
    visit(Found{name, static_cast<std::size_t>(status.st_size),
                has_ended  ? rank_by_age(status, now)
                : is_older ? 1U
                           : 0U});
  });
}

}  // namespace

std::size_t prune(const char* own_trace, std::size_t limit_bytes) noexcept {
  if (os::sandbox::is_confined()) return limit_bytes;
  // The recorder's lock guards these. They are not on the stack, which may be small.
  static constinit std::array<char, PATH_MAX> path{};
  static constinit std::array<std::size_t, 4 * 65> bytes_by_rank{};
  const std::string_view own = own_trace, stem = split_name(base_name(own)).first, host = after(stem, stem.rfind('-'));
  Writer{path}(first(own, own.size() - base_name(own).size()), '.');
  bytes_by_rank = {};
  return os::with_own_descriptors([&] {
    const os::File folder(path.data(), O_RDONLY | O_DIRECTORY);
    const std::uint64_t now = os::microseconds_since_1970();
    std::size_t total = 0, running = 0;
    for_each_trace(folder, host, now, [&](const Found& found) {
      total += found.bytes;
      bytes_by_rank[found.rank] += found.bytes;
      running += found.rank == 0 ? 1 : 0;
    });
    // The rest is for what the processes write before one of them looks again, and for the command's record.
    std::size_t excess = saturating_minus(total, limit_bytes - limit_bytes / 4), last_rank = bytes_by_rank.size() - 1;
    for (; last_rank > 1 && bytes_by_rank[last_rank] < excess; --last_rank) excess -= bytes_by_rank[last_rank];
    // One that writes little, such as a shell, keeps what it has and takes no share.
    std::size_t sharers = 1, kept_bytes = 0;
    for_each_trace(folder, host, now, [&](const Found& found) {
      if (found.rank == 0 && found.name != base_name(own))
        found.bytes < limit_bytes / 4 / running ? kept_bytes += found.bytes : ++sharers;
      // This process keeps its own two files within its share.
      if (found.rank < last_rank || (found.rank == last_rank && excess == 0) || found.name.starts_with(base_name(own)))
        return;
      if (found.rank == last_rank) excess = saturating_minus(excess, found.bytes);
      if (found.rank > 1 || total > limit_bytes) os::call(SYS_unlinkat, folder.descriptor(), found.name.data(), 0);
    });
    return (limit_bytes - kept_bytes) / sharers;
  });
}

}  // namespace hf::trace::folder
