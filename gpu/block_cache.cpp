#include "gpu/block_cache.hpp"

#include "core/device_sizes.hpp"
#include "runtime/locks.hpp"

namespace hf {
namespace {

// A longer search would cost more than it saves: after a near miss, a block that fits the whole class is made.
constexpr int max_candidates = 16;

}  // namespace

BlockCache::BinKey BlockCache::key_of(const Block& block) const noexcept {
  const std::size_t size =
      shelves_ == Shelves::one ? device_sizes::pinned_class_of(block.size) : device_sizes::footprint(block.size);
  return {block.context.id, size + block.variant + (std::uint64_t{block.placement} << 52U)};
}

std::size_t BlockCache::packed_bytes_of(const Block& block) const noexcept {
  return shelves_ == Shelves::per_device && block.charge <= device_sizes::max_packed ? block.charge : 0;
}

BlockCache::Shelf& BlockCache::shelf_for(int device) noexcept {
  return caches_[shelves_ == Shelves::one ? 0 : static_cast<std::size_t>(device)];
}

void BlockCache::enter_cache(Record& record) noexcept {
  Shelf& shelf = shelf_for(record.block.context.device);
  HF_ASSERT(record.state == State::being_freed && record.bin != nullptr);
  record.state = State::cached;
  record.bin->push(record);
  shelf.by_age.push(record);
  shelf.bytes += record.block.charge;
  shelf.packed_bytes += packed_bytes_of(record.block);
  ++shelf.blocks;
  shelf.publish();
}

void BlockCache::leave_cache(Record& record) noexcept {
  if (record.state != State::cached) return;
  Shelf& shelf = shelf_for(record.block.context.device);
  HF_ASSERT(shelf.blocks != 0 && shelf.bytes >= record.block.charge);
  record.bin->remove(record);
  shelf.by_age.remove(record);
  shelf.bytes -= record.block.charge;
  shelf.packed_bytes -= packed_bytes_of(record.block);
  --shelf.blocks;
  ++shelf.departures;
  shelf.publish();
  record.state = State::live;
}

BlockCache::Bin* BlockCache::bin_for(const Block& block) noexcept {
  Bin* const bin = bins_.find(key_of(block));
  return bin != nullptr ? bin : bins_.put(key_of(block), {});
}

bool BlockCache::put_unusable(const Block& block) noexcept {
  Record unusable{block, State::being_freed, bin_for(block)};
  unusable.block.is_reusable = false;
  if (unusable.bin == nullptr || records_.find(block.address) != nullptr) return false;
  Record* const record = records_.put(block.address, unusable);
  if (record != nullptr) enter_cache(*record);
  return record != nullptr;
}

bool BlockCache::add(const Block& block, Gone gone) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (Record* const old = records_.find(block.address)) {
    gone(old->block, old->state != State::cached);
    leave_cache(*old);
  }
  Record record{block};
  if (block.is_reusable) {
    record.bin = bin_for(block);
    record.block.is_reusable = record.bin != nullptr;
  }
  return records_.put(block.address, record) != nullptr;
}

std::optional<Block> BlockCache::find_live(DeviceAddress address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Record* const record = records_.find(address);
  return record != nullptr && record->state == State::live ? std::optional(record->block) : std::nullopt;
}

std::optional<Block> BlockCache::find_overlap(DeviceAddress address, std::size_t size) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const auto* const entry = size == 0 ? nullptr : records_.at_or_before(address + size - 1);
  if (entry == nullptr || entry->first + entry->second.block.size <= address) return std::nullopt;
  return entry->second.block;
}

BlockCache::Freeing BlockCache::begin_free(DeviceAddress address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Record* const record = records_.find(address);
  if (record == nullptr) return {};
  if (record->state != State::live) return {Freeing::State::was_freed, {}};
  record->state = State::being_freed;
  return {Freeing::State::was_live, record->block};
}

void BlockCache::erase(DeviceAddress address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  records_.erase(address);
}

BlockCache::Shelved BlockCache::cache(DeviceAddress address, std::size_t capacity_bytes) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Record* const record = records_.find(address);
  if (record == nullptr) return Shelved::within;
  const Shelf& shelf = shelf_for(record->block.context.device);
  if (shelf.closures != 0) return Shelved::closed;
  enter_cache(*record);
  return shelf.is_over(capacity_bytes) ? Shelved::over : Shelved::within;
}

BlockCache::Reuse BlockCache::reuse(const Block& wanted, std::size_t alignment, std::size_t max_charge) noexcept {
  const BinKey key = key_of(wanted);
  const auto held = hold(Lock::cuda_tables);
  const Bin* const bin = bins_.find(key);
  Record* record = bin != nullptr ? bin->newest : nullptr;
  const bool has_candidates = record != nullptr;
  for (int tried = 0; record != nullptr && tried < max_candidates; ++tried, record = record->in_bin.older) {
    if (!record->block.is_reusable || record->block.size < wanted.size || record->block.charge > max_charge ||
        (record->block.address & (alignment - 1)) != 0)
      continue;
    leave_cache(*record);
    record->block.policy = wanted.policy;
    record->block.forks = wanted.forks;
    return {record->block};
  }
  return {std::nullopt, has_candidates};
}

std::optional<Block> BlockCache::evict(int shelf, std::size_t capacity_bytes) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (!shelf_for(shelf).is_over(capacity_bytes)) return std::nullopt;
  Record& record = *shelf_for(shelf).by_age.oldest;
  const Block block = record.block;
  shelf_for(shelf).leaving_bytes += block.charge;
  leave_cache(record);
  // Erased now: the driver may give the address to another thread before its free returns.
  records_.erase(block.address);
  return block;
}

void BlockCache::finish_eviction(const Block& block, Evicted outcome) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Shelf& shelf = shelf_for(block.context.device);
  shelf.leaving_bytes -= block.charge;
  shelf.publish();
  if (outcome == Evicted::is_gone) return void(++shelf.departures);
  // Without its bin, its context has ended.
  if (bins_.find(key_of(block)) != nullptr) put_unusable(block);
}

bool BlockCache::discard(const Block& block) noexcept {
  const auto held = hold(Lock::cuda_tables);
  return put_unusable(block);
}

BlockCache::Contents BlockCache::contents(int shelf) noexcept {
  const auto held = hold(Lock::cuda_tables);
  return shelf_for(shelf);
}

std::size_t BlockCache::cached_bytes(int shelf) noexcept {
  const Contents now = contents(shelf);
  return now.bytes + now.leaving_bytes;
}

bool BlockCache::note_use(DeviceAddress address, Use use) noexcept {
  const auto held = hold(Lock::cuda_tables);
  auto* const entry = records_.at_or_before(address);
  if (entry == nullptr || entry->second.bin == nullptr || address - entry->first >= entry->second.block.size)
    return true;
  if (entry->second.state != State::live) return false;
  if (use == Use::share) entry->second.block.is_reusable = false;
  return true;
}

void BlockCache::forget_context(const Context& context, Gone gone) noexcept {
  const auto held = hold(Lock::cuda_tables);
  for (auto& [address, record] : records_) {
    if (record.block.context.id != context.id) continue;
    gone(record.block, record.state != State::cached);
    leave_cache(record);
  }
  records_.erase_if([&](const auto& entry) { return entry.second.block.context.id == context.id; });
  bins_.erase_if([&](const auto& entry) { return entry.first.first == context.id; });
}

}  // namespace hf
