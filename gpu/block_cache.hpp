// The device and pinned blocks that we know of, live and cached. Bookkeeping only: nothing here calls the driver.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/policy.hpp"
#include "gpu/context.hpp"
#include "runtime/address_map.hpp"
#include "runtime/linked_list.hpp"

namespace hf {

using DeviceAddress = unsigned long long;

enum class Maker : std::uint8_t { the_driver, us, the_program };

struct Block {
  DeviceAddress address = 0;  // An array's handle stands in for one.
  std::size_t size = 0;       // As the driver knows it.
  std::size_t charge = 0;     // Against its budget.
  Context context{};          // Has only a device where the block outlives contexts.
  Policy policy{};
  std::uint32_t flags = 0;      // HUGEFIRST_BLOCK_*
  std::uint32_t variant = 0;    // Below 512. Only a request with the same one may reuse the block.
  std::uint32_t forks = 0;      // Pinned: how often the process had forked when the program got the block.
  std::uint16_t placement = 0;  // Pinned: the number of a rule's, which a request has to have too.
  Maker maker = Maker::the_driver;
  bool is_reusable = false;  // A basic block that nobody outside can tell from its successor.
};

class BlockCache {
 public:
  static constexpr std::size_t max_cached_blocks = 4096;

  // The driver packs small device blocks into shared pages. While cached ones stand in the way, live ones spread over
  // more pages than they would have, and emptying the cache does not undo that.
  static constexpr std::size_t max_packed_bytes = 16 * MiB;

  // A shelf is a cache with a bound of its own: there is one for each device, or only number 0.
  enum class Shelves { per_device, one };
  explicit constexpr BlockCache(Shelves shelves) noexcept : shelves_(shelves) {}

  // Told of a block that the driver no longer has, and of whether the program still held it.
  using Gone = void (*)(const Block&, bool was_live) noexcept;

  // False without memory. A block that stood at the same address has been freed behind our back, and is gone.
  [[nodiscard]] bool add(const Block& block, Gone gone) noexcept;

  std::optional<Block> find_live(DeviceAddress address) noexcept;
  std::optional<Block> find_overlap(DeviceAddress address, std::size_t size) noexcept;

  struct Freeing {
    enum class State { unknown, was_live, was_freed } state = State::unknown;
    Block block;
  };

  // The first step of a free. A block that was live has to be passed on to cache or erase.
  Freeing begin_free(DeviceAddress address) noexcept;
  void erase(DeviceAddress address) noexcept;

  // A shelf is over if it has more than this size, or too many blocks. A closed one leaves the block as it was.
  enum class Shelved { within, over, closed };
  Shelved cache(DeviceAddress address, std::size_t capacity_bytes) noexcept;

  // While memory is short, so that other threads do not fill a shelf as fast as it is emptied.
  class Closure {
   public:
    Closure(BlockCache& cache, int shelf) noexcept : closures_(cache.shelf_for(shelf).closures) { ++closures_; }
    Closure(const Closure&) = delete;
    Closure& operator=(const Closure&) = delete;
    ~Closure() { --closures_; }

   private:
    std::atomic<int>& closures_;
  };

  struct Reuse {
    std::optional<Block> block;
    bool was_near_miss = false;  // Its class had blocks, and none that fits.
  };

  // Makes a cached block live again, under the policy of `wanted`.
  Reuse reuse(const Block& wanted, std::size_t alignment, std::size_t max_charge = unlimited) noexcept;

  // Takes the least recently used block out, if the shelf is over this size or has too many blocks.
  std::optional<Block> evict(int shelf, std::size_t capacity_bytes) noexcept;

  // Has to follow. A block that the driver still has stays in the cache, to be evicted again and never reused.
  enum class Evicted : bool { is_gone, is_stuck };
  void finish_eviction(const Block& block, Evicted outcome) noexcept;

  // Caches a block that has no record, never to be reused. False without memory.
  bool discard(const Block& block) noexcept;

  struct Contents {
    std::size_t bytes = 0, blocks = 0;  // That are cached.
    std::size_t packed_bytes = 0;       // Of those, in pages that live blocks may share.
    std::size_t leaving_bytes = 0;      // That are being evicted.
    std::uint64_t departures = 0;       // Changes when a block leaves, and again when the driver has it back.
  };
  Contents contents(int shelf) noexcept;

  // With those that are being evicted.
  std::size_t cached_bytes(int shelf) noexcept;

  // From now on, that figure is kept in these places too. Either may be null.
  using Mirrors = std::array<std::atomic<std::uint64_t>*, 2>;
  void mirror_cached_bytes(int shelf, Mirrors mirrors) noexcept {
    shelf_for(shelf).mirrors = mirrors;
    shelf_for(shelf).publish();
  }

  enum class Use { look, share };

  // For a call about any address inside a block. False if the program has freed it. Sharing ends its reuse.
  bool note_use(DeviceAddress address, Use use) noexcept;

  void forget_context(const Context& context, Gone gone) noexcept;

 private:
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

  struct Shelf : Contents {
    LinkedList<Record, &Record::in_age> by_age;
    Mirrors mirrors{};
    std::atomic<int> closures = 0;

    void publish() const noexcept {
      for (std::atomic<std::uint64_t>* const mirror : mirrors) {
        if (mirror != nullptr) mirror->store(bytes + leaving_bytes, std::memory_order_release);
      }
    }

    bool is_over(std::size_t capacity_bytes) const noexcept {
      return bytes > capacity_bytes || blocks > max_cached_blocks || packed_bytes > max_packed_bytes;
    }
  };

  // The context's ID, then the class plus the variant, with the placement above any size.
  using BinKey = std::pair<std::uint64_t, std::size_t>;

  BinKey key_of(const Block& block) const noexcept;
  std::size_t packed_bytes_of(const Block& block) const noexcept;
  Shelf& shelf_for(int device) noexcept;
  Bin* bin_for(const Block& block) noexcept;
  bool put_unusable(const Block& block) noexcept;
  void enter_cache(Record& record) noexcept;
  void leave_cache(Record& record) noexcept;

  Shelves shelves_;
  AddressMap<Record> records_;
  AddressMap<Bin, BinKey> bins_;
  std::array<Shelf, max_devices> caches_{};
};

inline constinit BlockCache device_blocks(BlockCache::Shelves::per_device);
inline constinit BlockCache pinned_blocks(BlockCache::Shelves::one);

}  // namespace hf
