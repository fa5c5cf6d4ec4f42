#include "gpu/block_cache.hpp"

#include <map>
#include <random>

#include "test/harness/catch.hpp"

using namespace hf;

namespace {

using State = BlockCache::Freeing::State;

std::vector<std::pair<DeviceAddress, bool>> gone;
void note_gone(const Block& block, bool was_live) noexcept { gone.emplace_back(block.address, was_live); }

Block block_of(std::size_t size, DeviceAddress address = 0, int device = 0) {
  return {.address = address,
          .size = size,
          .charge = size,
          .context = {.id = static_cast<std::uint64_t>(device) + 1, .device = device},
          .is_reusable = true};
}

struct WithCache {
  BlockCache cache{BlockCache::Shelves::per_device};

  WithCache() { gone.clear(); }

  bool add_and_cache(const Block& block, std::size_t capacity_bytes = unlimited) {
    REQUIRE(cache.add(block, note_gone));
    REQUIRE(cache.begin_free(block.address).state == State::was_live);
    return cache.cache(block.address, capacity_bytes) == BlockCache::Shelved::over;
  }
};

}  // namespace

TEST_CASE_METHOD(WithCache, "a cached block returns only to a request that it fits") {
  add_and_cache(block_of(17 * MiB, 2 * MiB));
  Block other_variant = block_of(17 * MiB);
  other_variant.variant = 1;
  for (const Block& wanted : {other_variant, block_of(17 * MiB, 0, 1), block_of(16 * MiB), block_of(19 * MiB)}) {
    const BlockCache::Reuse reuse = cache.reuse(wanted, 1);
    CHECK((!reuse.block && !reuse.was_near_miss));
  }
  CHECK(cache.reuse(block_of(18 * MiB), 1).was_near_miss);
  CHECK(!cache.reuse(block_of(17 * MiB), 4 * MiB).block);
  CHECK(cache.reuse(block_of(16 * MiB + 1), 256).block.value().address == 2 * MiB);
  CHECK((cache.cached_bytes(0) == 0 && cache.find_live(2 * MiB)));
}

TEST_CASE_METHOD(WithCache, "a cached block looks freed, and a shared one is not reusable") {
  add_and_cache(block_of(MiB, GiB));
  CHECK(cache.begin_free(GiB).state == State::was_freed);
  CHECK(cache.begin_free(GiB + 1).state == State::unknown);
  CHECK((!cache.find_live(GiB) && !cache.note_use(GiB + MiB - 1, BlockCache::Use::look)));
  CHECK(cache.note_use(GiB + MiB, BlockCache::Use::look));
  REQUIRE(cache.reuse(block_of(MiB), 1).block);
  CHECK(cache.note_use(GiB + 5, BlockCache::Use::share));
  CHECK(!cache.begin_free(GiB).block.is_reusable);
}

TEST_CASE_METHOD(WithCache, "each shelf evicts its oldest block") {
  CHECK(!add_and_cache(block_of(4 * MiB, 3 * GiB, 1), 6 * MiB));
  CHECK(!add_and_cache(block_of(4 * MiB, GiB), 6 * MiB));
  CHECK(add_and_cache(block_of(4 * MiB, 2 * GiB), 6 * MiB));
  CHECK(cache.evict(0, 6 * MiB).value().address == GiB);
  CHECK((!cache.evict(0, 6 * MiB) && cache.cached_bytes(1) == 4 * MiB));
  for (std::size_t i = 1; i <= BlockCache::max_cached_blocks; ++i)
    REQUIRE(add_and_cache(block_of(512, i * 512)) == (i == BlockCache::max_cached_blocks));
}

TEST_CASE_METHOD(WithCache, "blocks are gone with their context, or when their address comes again") {
  add_and_cache(block_of(MiB, GiB));
  REQUIRE(cache.add(block_of(MiB, GiB), note_gone));
  add_and_cache(block_of(MiB, 2 * GiB));
  add_and_cache(block_of(MiB, 3 * GiB, 1));
  cache.forget_context({.id = 1, .device = 0}, note_gone);
  CHECK(gone == decltype(gone){{GiB, false}, {GiB, true}, {2 * GiB, false}});
  CHECK((cache.cached_bytes(0) == 0 && cache.cached_bytes(1) == MiB && !cache.find_overlap(GiB, 2 * GiB)));
}

TEST_CASE_METHOD(WithCache, "the cache's bytes follow any series of calls") {
  std::mt19937 random(1);
  std::map<DeviceAddress, std::size_t> cached;
  for (DeviceAddress step = 1; step < 3000; ++step) {
    const Block block = block_of(512 * (1 + random() % 40), step * MiB);
    if (random() % 2 == 0) {
      add_and_cache(block);
      cached[block.address] = block.size;
    } else if (const auto evicted = random() % 4 == 0 ? cache.evict(0, 0) : std::nullopt) {
      cache.finish_eviction(*evicted, BlockCache::Evicted::is_gone);
      REQUIRE(cached.erase(evicted->address) == 1);
    } else if (const auto taken = cache.reuse(block, 1).block) {
      REQUIRE(cached.erase(taken->address) == 1);
    }
    std::size_t bytes = 0;
    for (const auto& [address, size] : cached) bytes += size;
    REQUIRE(cache.cached_bytes(0) == bytes);
  }
}
