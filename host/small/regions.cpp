#include "host/small/regions.hpp"

#include <array>
#include <atomic>

#include "host/density/charges.hpp"
#include "host/density/speculation.hpp"
#include "os/machine.hpp"

namespace hf::regions {

void note_new(Span region, unsigned arena, std::size_t arena_bytes) noexcept {
  using namespace density;
  static constinit std::array<std::atomic<std::uintptr_t>, 256> last_regions{};
  if (!may_turn_huge || arena_bytes < huge_page_bytes / 2 || !machine::thp_enabled()) return;
  // If it has been purged or unmapped meanwhile, it is no longer advised.
  const std::uintptr_t full = last_regions[arena % last_regions.size()].exchange(region.start);
  if (page_map::use_of(to_pointer(full)) == Granule::Use::heap && charges::facts_of(full).is_advised)
    charges::confirm(full, charges::Pages::as_they_are);
  speculation::advise_all(region.inner(huge_page_bytes), Source{}, speculation::Caller::malloc);
}

}  // namespace hf::regions
