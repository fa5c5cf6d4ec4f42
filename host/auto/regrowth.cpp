#include "host/auto/regrowth.hpp"

#include <sys/wait.h>

#include "host/auto/pagemap.hpp"
#include "runtime/page_map.hpp"

namespace hf::regrowth {
namespace {

bool has_children() noexcept {
  siginfo_t child{};
  return os::call(SYS_waitid, P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL, nullptr) != -ECHILD;
}

}  // namespace

bool make_pass() noexcept {
  const Pagemap pagemap;
  if (!pagemap.is_open()) return false;
  const bool had_children = has_children();
  bool is_any_shared = false;
  page_map::for_each([&](void* start, const Granule& granule) {
    const Granule::Use use = granule.use;
    if (use == Granule::Use::none || granule.backing != Backing::mixed) return;
    const std::size_t length = use == Granule::Use::block ? granule.size.load() : huge_page_bytes;
    for (std::size_t done = 0; done < length; done += huge_page_bytes)
      is_any_shared = pagemap.collapse_if_dense(static_cast<char*>(start) + done) || is_any_shared;
  });
  return is_any_shared && had_children;
}

}  // namespace hf::regrowth
