#include "hooks/device/blocks.hpp"

#include <array>

#include "core/device_sizes.hpp"
#include "hooks/backing/address_map.hpp"
#include "hooks/backing/linked_list.hpp"
#include "hooks/backing/locks.hpp"

namespace hf::device::blocks {
namespace {

// A longer search would cost more than it saves: after a near miss, a block that fits the whole class is made.
constexpr int max_candidates = 16;

enum class State { live, being_freed, cached };

struct Bin;

struct Record {
  Block block;
  State state = State::live;
  Bin* bin = nullptr;  // For a reusable block.
  Neighbours<Record> in_bin{};
  Neighbours<Record> in_age{};
};

struct Bin : LinkedList<Record, &Record::in_bin> {};

struct Cache {
  LinkedList<Record, &Record::in_age> by_age;
  std::size_t bytes = 0;
  std::size_t blocks = 0;

  bool is_over(std::size_t capacity_bytes) const noexcept {
    return bytes > capacity_bytes || blocks > max_cached_blocks;
  }
};

// The context's ID, then the class with the P2P mark in its lowest bit.
using BinKey = std::pair<std::uint64_t, std::size_t>;

constinit AddressMap<Record> records;
constinit AddressMap<Bin, BinKey> bins;
constinit std::array<Cache, max_devices> caches{};

Cache& cache_of(int device) noexcept { return caches[static_cast<std::size_t>(device)]; }

BinKey key_of(const Block& block) noexcept {
  return {block.context.id, device_sizes::class_of(block.size) | (block.policy.is_p2p() ? 1 : 0)};
}

void leave_cache(Record& record) noexcept {
  if (record.state != State::cached) return;
  Cache& cache = cache_of(record.block.context.device);
  record.bin->remove(record);
  cache.by_age.remove(record);
  cache.bytes -= record.block.charge;
  --cache.blocks;
  record.state = State::live;
}

}  // namespace

bool add(const Block& block, Gone gone) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (Record* const old = records.find(block.address)) {
    gone(old->block, old->state != State::cached);
    leave_cache(*old);
  }
  Record record{block};
  if (block.is_reusable) {
    record.bin = bins.find(key_of(block));
    if (record.bin == nullptr) record.bin = bins.put(key_of(block), {});
    record.block.is_reusable = record.bin != nullptr;
  }
  return records.put(block.address, record) != nullptr;
}

std::optional<Block> find_live(CUdeviceptr address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  const Record* const record = records.find(address);
  return record != nullptr && record->state == State::live ? std::optional(record->block) : std::nullopt;
}

Freeing begin_free(CUdeviceptr address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Record* const record = records.find(address);
  if (record == nullptr) return {};
  if (record->state != State::live) return {Freeing::State::was_freed, {}};
  record->state = State::being_freed;
  return {Freeing::State::was_live, record->block};
}

void erase(CUdeviceptr address) noexcept {
  const auto held = hold(Lock::cuda_tables);
  records.erase(address);
}

bool cache(CUdeviceptr address, std::size_t capacity_bytes) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Record* const record = records.find(address);
  if (record == nullptr) return false;
  Cache& cache = cache_of(record->block.context.device);
  record->state = State::cached;
  record->bin->push(*record);
  cache.by_age.push(*record);
  cache.bytes += record->block.charge;
  ++cache.blocks;
  return cache.is_over(capacity_bytes);
}

Reuse reuse(const Block& wanted, std::size_t alignment) noexcept {
  const BinKey key = key_of(wanted);
  const auto held = hold(Lock::cuda_tables);
  const Bin* const bin = bins.find(key);
  Record* record = bin != nullptr ? bin->newest : nullptr;
  const bool has_candidates = record != nullptr;
  for (int tried = 0; record != nullptr && tried < max_candidates; ++tried, record = record->in_bin.older) {
    if (record->block.size < wanted.size || (record->block.address & (alignment - 1)) != 0) continue;
    leave_cache(*record);
    record->block.policy = wanted.policy;
    record->block.flags = (wanted.flags & HUGEFIRST_BLOCK_HUGE) | (record->block.flags & HUGEFIRST_BLOCK_P2P);
    return {record->block};
  }
  return {std::nullopt, has_candidates};
}

std::optional<Block> evict(int device, std::size_t capacity_bytes) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (!cache_of(device).is_over(capacity_bytes)) return std::nullopt;
  Record& record = *cache_of(device).by_age.oldest;
  const Block block = record.block;
  leave_cache(record);
  records.erase(block.address);
  return block;
}

std::size_t cached_bytes(int device) noexcept {
  const auto held = hold(Lock::cuda_tables);
  return cache_of(device).bytes;
}

bool note_use(CUdeviceptr address, Use use) noexcept {
  const auto held = hold(Lock::cuda_tables);
  auto* const entry = records.at_or_before(address);
  if (entry == nullptr || entry->second.bin == nullptr || address - entry->first >= entry->second.block.size)
    return true;
  if (entry->second.state != State::live) return false;
  if (use == Use::share) entry->second.block.is_reusable = false;
  return true;
}

void forget_context(const Context& context, Gone gone) noexcept {
  const auto held = hold(Lock::cuda_tables);
  for (auto& [address, record] : records) {
    if (record.block.context.id != context.id) continue;
    gone(record.block, record.state != State::cached);
    leave_cache(record);
  }
  records.erase_if([&](const auto& entry) { return entry.second.block.context.id == context.id; });
  bins.erase_if([&](const auto& entry) { return entry.first.first == context.id; });
}

}  // namespace hf::device::blocks
