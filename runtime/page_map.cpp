#include "runtime/page_map.hpp"

#include "os/check.hpp"

namespace hf::page_map {

namespace {

constinit std::atomic<Granule*> spare_leaf = nullptr;

}  // namespace

Granule* find_or_add(const void* address) noexcept {
  if (Granule* const granule = find(address)) return granule;
  if (to_number(address) >= address_limit) return nullptr;
  std::atomic<Granule*>& slot = leaves[to_number(address) / leaf_span_bytes];
  if (Granule* none = nullptr; fill_slot(slot, leaf_granules) == nullptr)
    slot.compare_exchange_strong(none, spare_leaf.exchange(nullptr));
  return find(address);
}

bool keep_spare_leaf() noexcept { return spare_leaf != nullptr || fill_slot(spare_leaf, leaf_granules) != nullptr; }

Span block_around(std::uintptr_t address) noexcept {
  const std::uintptr_t lowest = saturating_minus(address, longest_block_bytes);
  for (std::uintptr_t start = round_down(address, huge_page_bytes); start > lowest; start -= huge_page_bytes) {
    if (use_of(to_pointer(start)) == Granule::Use::none) continue;
    const Granule& granule = at(to_pointer(start));
    const Span block{start, start + round_up(granule.size, huge_page_bytes)};
    return granule.use == Granule::Use::block && address < block.end ? block : Span{};
  }
  return {};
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
    granule.marks = 0;
    granule.holds_blocks = false;
    granule.use.exchange(use, std::memory_order_acq_rel);
  }
  return true;
}

}  // namespace hf::page_map
