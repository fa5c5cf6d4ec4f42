#include "host/density/pagemap.hpp"

#include <array>

#include "host/density/probe.hpp"

namespace hf::density {

Pagemap::Pages Pagemap::count(std::uintptr_t granule) const noexcept {
  // A process that has changed its user may not open the file. Then only data tells written pages from read ones.
  if (!is_open()) {
    const std::size_t present = probe::resident_bytes(Span::of(to_pointer(granule), huge_page_bytes));
    const bool shows_data = present != 0 && probe::written({granule, 0}, probe::all_points, 0) == probe::all_points;
    return {present, shows_data ? present : 0};
  }
  constexpr std::uint64_t is_present = std::uint64_t{1} << 63U, is_exclusive = std::uint64_t{1} << 56U;
  std::array<std::uint64_t, huge_page_bytes / min_page_bytes> entries{};
  os::call(SYS_pread64, file_.descriptor(), entries.data(), huge_page_bytes / page_bytes * 8, granule / page_bytes * 8);
  Pages pages;
  for (const std::uint64_t entry : entries) {
    pages.present_bytes += (entry & is_present) != 0 ? page_bytes : 0;
    pages.own_bytes += (entry & is_exclusive) != 0 ? page_bytes : 0;
  }
  return pages;
}

}  // namespace hf::density
