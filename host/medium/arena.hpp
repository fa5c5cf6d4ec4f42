// One arena of the medium heap: its chunks under a lock, and the block that was freed last.
#pragma once

#include <atomic>

#include "host/common/request.hpp"
#include "host/density/predictor.hpp"
#include "host/medium/chunks.hpp"
#include "os/mutex.hpp"
#include "runtime/counters.hpp"

namespace hf::medium {

// Fixed at start-up: whether the process's policy is auto.
inline constinit bool follows_density = false;

// False while nothing would come by later: a parked block can keep all the free space below it from the end of the
// heap.
inline constinit std::atomic<bool> allows_parking = true;

// How many arenas have been used.
inline constinit std::atomic<std::size_t> arena_count = 0;

// From this size glibc may map a block alone, with its header. Such a block is kept apart. And a program may leave it
// to the thread that will use it to touch it first, which a neighbour on the same huge page would forestall.
inline constexpr std::size_t min_mapped_bytes = min_apart_bytes - 24;

// The API and the statistics know a block above 1 MiB as they do a large one.
inline bool is_long(const Chunk& chunk) noexcept { return chunk.size > max_small_bytes + page_bytes; }

// By its middle.
bool is_huge(Span span) noexcept;

class alignas(line_bytes) Arena {
 public:
  void open(std::uint8_t number) noexcept;

  // A freed chunk waits here for a request like its own, and then neither call needs the lock.
  bool may_park(const Chunk& chunk) const noexcept {
    return chunk.size <= parks_up_to_.load(std::memory_order_relaxed);
  }
  bool is_parking() const noexcept { return parks_up_to_.load(std::memory_order_relaxed) != 0; }
  Chunk* swap_parked(Chunk* chunk) noexcept {
    if (chunk == nullptr && parked_.load(std::memory_order_relaxed) == nullptr) return nullptr;
    return os::exchange(parked_, chunk, std::memory_order_acq_rel);
  }

  struct Made {
    Chunk* chunk = nullptr;
    Span clean{};
    bool has_canaries = false;  // In the clean part, which then holds more than zeros.
  };

  // `unparked` is released first, if there is one.
  Made allocate(Chunks::Order order, host::Fill fill, Chunk* unparked) noexcept;
  bool resize(Chunk& chunk, std::size_t size) noexcept;
  void release(Chunk& chunk) noexcept;
  void unpark() noexcept;

  // Returns how many dirty bytes went back. Without a limit, all unused address space goes too.
  std::size_t purge(std::size_t bytes, Chunks::Which which = Chunks::Which::any) noexcept;

  // The same, unless another thread has the lock. It is then held throughout.
  std::size_t purge_without_waiting(std::size_t bytes, Chunks::Which which = Chunks::Which::any) noexcept;

  // As much as has been dirty all the time since the last call.
  void purge_unneeded() noexcept;

  // These may be read without the lock.
  std::size_t used_bytes() const noexcept { return used_bytes_.load(std::memory_order_relaxed); }
  std::size_t idle_bytes() const noexcept {
    return dirty_bytes_.load(std::memory_order_relaxed) + parks_up_to_.load(std::memory_order_relaxed);
  }
  std::size_t surplus_bytes() const noexcept { return surplus_bytes_.load(std::memory_order_relaxed); }

  // Whether it has long been growing because its dirty space does not suit the requests.
  bool is_outgrown() const noexcept { return clean_streak_bytes_.load(std::memory_order_relaxed) > 16 * MiB; }

  os::Mutex mutex;
  std::size_t threads = 0;  // Guarded by Lock::medium.

 private:
  template <class Carve>
  Made add(Chunks::Order order, std::size_t old_size, host::Fill fill, Chunk* unparked, Carve carve) noexcept;
  bool may_use_surplus(std::size_t bytes) noexcept;
  bool note_new(const Chunks::Carved& carved, Span added, host::Fill fill) noexcept;
  bool is_cheaper_to_discard(Span dirty) const noexcept;
  std::size_t end_charge(const Chunk& chunk, Span part) noexcept;
  void release_held(Chunk* chunk) noexcept;
  void publish() noexcept;
  template <class WithLock>
  std::size_t purge_with(WithLock with_lock, std::size_t bytes, Chunks::Which which) noexcept;

  std::atomic<Chunk*> parked_ = nullptr;
  std::atomic<std::size_t> parks_up_to_ = 0, used_bytes_ = 0, dirty_bytes_ = 0, surplus_bytes_ = 0,
                           clean_streak_bytes_ = 0;
  std::size_t low_water_bytes_ = 0, noticed_bytes_ = 0, releases_ = 0;
  density::Source source_{};
  Span last_fresh_;  // What has been handed out on fresh pages since the last sample, without a break.
  Chunks chunks_;
};

}  // namespace hf::medium
