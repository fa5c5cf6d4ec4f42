#include "host/auto/regrowth.hpp"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/wait.h>

#include <array>
#include <climits>

#include "os/file.hpp"
#include "os/memory.hpp"
#include "runtime/page_map.hpp"

namespace hf::regrowth {
namespace {

constexpr std::uint64_t is_present = std::uint64_t{1} << 63U, is_exclusive = std::uint64_t{1} << 56U;

// Returns whether it is shared. The kernel does nothing to a granule that is huge, or is advised not to be.
bool collapse_if_dense(const os::File& pagemap, char* granule) noexcept {
  std::array<std::uint64_t, huge_page_bytes / page_bytes> pages{};
  os::call(SYS_pread64, pagemap.descriptor(), pages.data(), sizeof pages, to_number(granule) / page_bytes * 8);
  std::size_t present = 0, own = 0;
  for (const std::uint64_t page : pages) {
    present += (page & is_present) != 0 ? 1 : 0;
    own += (page & is_exclusive) != 0 ? 1 : 0;
  }
  if (own == present && own >= pages.size() / 16 * 15) os::advise(granule, huge_page_bytes, os::advice_collapse);
  return own < present;
}

bool has_children() noexcept {
  siginfo_t child{};
  return os::call(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) != -ECHILD;
}

}  // namespace

bool make_pass() noexcept {
  // A table of its own, or the file would take a number that the program expects to get.
  if (os::call(SYS_close_range, 0, UINT_MAX, CLOSE_RANGE_UNSHARE) != 0) return false;
  const os::File pagemap("/proc/self/pagemap", O_RDONLY);
  if (pagemap.error() != 0) return false;
  const bool had_children = has_children();
  bool is_any_shared = false;
  page_map::for_each([&](void* start, const Granule& granule) {
    const Granule::Use use = granule.use;
    if (use == Granule::Use::none || granule.backing != Backing::mixed) return;
    const std::size_t length = use == Granule::Use::block ? granule.size.load() : huge_page_bytes;
    for (std::size_t done = 0; done < length; done += huge_page_bytes)
      is_any_shared = collapse_if_dense(pagemap, static_cast<char*>(start) + done) || is_any_shared;
  });
  return is_any_shared && had_children;
}

}  // namespace hf::regrowth
