#include "hooks/release_chains.hpp"

#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"

namespace hf::release_chains {
namespace {

struct Entry {
  ReleaseChain release_chain;
  std::uint64_t context;
};

constinit PerSpace<AddressMap<Entry>> maps{};
constinit std::atomic<bool> maps_are_used = false;

const void* cells_on(const void* address, std::size_t cells) noexcept {
  return static_cast<const char*>(address) + cells * cell_span_bytes;
}

}  // namespace

std::uint32_t* add_cell(const void* address) noexcept {
  Granule* const granule = page_map::find_or_add(address);
  if (granule != nullptr && granule->release_chains == nullptr) {
    page_map::fill_slot(granule->release_chains, huge_page_bytes / cell_span_bytes);
  }
  return find_cell(address);
}

bool put_long_size(const void* address, std::size_t size) noexcept {
  std::uint32_t* const low = add_cell(cells_on(address, 1));
  std::uint32_t* const high = add_cell(cells_on(address, 2));
  if (low == nullptr || high == nullptr) return false;
  *low = static_cast<std::uint32_t>(size);
  *high = static_cast<std::uint32_t>(size >> 32U);
  return true;
}

std::size_t get_long_size(const void* address) noexcept {
  return *find_cell(cells_on(address, 1)) | std::size_t{*find_cell(cells_on(address, 2))} << 32U;
}

bool put(Space space, const void* address, const ReleaseChain& release_chain, std::uint64_t context) noexcept {
  const auto held = hold(Lock::release_chains);
  maps_are_used = true;
  return maps[space].put(to_number(address), {release_chain, context}) != nullptr;
}

ReleaseChain get(Space space, const void* address, Then then, std::uint64_t* context) noexcept {
  if (!maps_are_used.load(std::memory_order_relaxed)) return {};
  const auto held = hold(Lock::release_chains);
  const Entry* const found = maps[space].find(to_number(address));
  if (found == nullptr) return {};
  const Entry entry = *found;
  if (then == Then::remove) maps[space].erase(to_number(address));
  if (context != nullptr) *context = entry.context;
  return entry.release_chain;
}

void forget_context(std::uint64_t context) noexcept {
  const auto held = hold(Lock::release_chains);
  for (auto& map : maps.values) map.erase_if([&](const auto& entry) { return entry.second.context == context; });
}

}  // namespace hf::release_chains
