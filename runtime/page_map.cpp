#include "runtime/page_map.hpp"

#include "os/check.hpp"

namespace hf::page_map {

Granule* find_or_add(const void* address) noexcept {
  if (Granule* const granule = find(address)) return granule;
  if (to_number(address) >= address_limit) return nullptr;
  fill_slot(leaves[to_number(address) / leaf_span_bytes], leaf_granules);
  return find(address);
}

bool mark(void* start, std::size_t length, Granule::Use use, Backing backing) noexcept {
  HF_ASSERT(is_aligned(start, huge_page_bytes) && length % huge_page_bytes == 0);
  char* const bytes = static_cast<char*>(start);
  for (std::size_t offset = 0; offset < length; offset += huge_page_bytes) {
    if (find_or_add(bytes + offset) == nullptr) return false;
  }
  for (std::size_t offset = 0; offset < length; offset += huge_page_bytes) {
    Granule& granule = at(bytes + offset);
    granule.backing = backing;
    granule.use.exchange(use, std::memory_order_acq_rel);
  }
  return true;
}

}  // namespace hf::page_map
