#include "host/calls/lock_all.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "os/descriptors.hpp"
#include "os/memory.hpp"
#include "os/module_list.hpp"
#include "runtime/granule_set.hpp"

namespace hf::lock_all {
namespace {

// For a part of a mapping within one granule.
bool is_ours(Span part, Span library) noexcept {
  const Granule* const granule = page_map::find(part.data());
  const bool is_metadata = granule != nullptr && granule->use == Granule::Use::heap && !granule->holds_blocks;
  return is_metadata || os::is_placed_apart(part.start) || !(part & library).empty();
}

template <class Visit>
void for_each_part_to_lock(Span library, Visit visit) noexcept {
  std::array<char, 2 * KiB> buffer;  // Filled by the call.
  os::for_each_line("/proc/thread-self/maps", buffer, [&](std::string_view line) {
    const std::uintptr_t start = parse_hexadecimal(take_until(line, "-"));
    const Span mapping = everywhere & Span{start, parse_hexadecimal(take_until(line, " "))};
    // The library's zeros may have merged with the next mapping.
    for (std::uintptr_t at = mapping.start; at < mapping.end;) {
      const Span part =
          mapping & Span{at, at < library.end ? std::min(library.end, granule_at(at).end) : granule_at(at).end};
      if (!is_ours(part, library) && !visit(part)) return false;
      at = part.end;
    }
    return true;
  });
}

}  // namespace

long without_our_tables(int flags) noexcept {
  rlimit limit{};
  const auto module = loader::module_of(reinterpret_cast<const void*>(&without_our_tables));
  if ((flags & MCL_CURRENT) == 0 || !module || os::sandbox::is_confined() ||
      os::call(SYS_prlimit64, 0, RLIMIT_MEMLOCK, nullptr, &limit) != 0) {
    return -ENOMEM;
  }
  const Span library = module->span.outer(page_bytes);
  const bool fits = os::with_own_descriptors([&] {
    std::size_t bytes = 0;
    for_each_part_to_lock(library, [&](Span part) { return (bytes += part.size()) <= limit.rlim_cur; });
    if (bytes == 0 || bytes > limit.rlim_cur) return false;
    // As mlockall does, this passes over what cannot be faulted in.
    for_each_part_to_lock(library, [&](Span part) {
      return os::call(SYS_mlock2, part.start, part.size(), (flags & MCL_ONFAULT) != 0 ? MLOCK_ONFAULT : 0), true;
    });
    return true;
  });
  if (!fits) return -ENOMEM;
  os::unlocks_tables = true;
  return (flags & MCL_FUTURE) != 0 ? os::call(SYS_mlockall, flags & ~MCL_CURRENT) : 0;
}

}  // namespace hf::lock_all
