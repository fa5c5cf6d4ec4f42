#include "host/auto/pagemap.hpp"

#include <fcntl.h>

#include <array>

#include "core/size.hpp"
#include "os/memory.hpp"

namespace hf {
namespace {

constexpr std::uint64_t is_present = std::uint64_t{1} << 63U, is_exclusive = std::uint64_t{1} << 56U;

std::size_t granule_pages() noexcept { return huge_page_bytes / page_bytes; }

}  // namespace

Pagemap::Pages Pagemap::count(const char* granule) const noexcept {
  std::array<std::uint64_t, huge_page_bytes / min_page_bytes> entries{};
  os::call(SYS_pread64, file_.descriptor(), entries.data(), 8 * granule_pages(), to_number(granule) / page_bytes * 8);
  Pages pages;
  for (const std::uint64_t entry : entries) {
    pages.present += (entry & is_present) != 0 ? 1 : 0;
    pages.own += (entry & is_exclusive) != 0 ? 1 : 0;
  }
  return pages;
}

bool Pagemap::collapse_if_dense(char* granule) const noexcept {
  const auto [present, own] = count(granule);
  if (own == present && own >= granule_pages() / 16 * 15) os::advise(granule, huge_page_bytes, os::advice_collapse);
  return own < present;
}

}  // namespace hf
