// The ranges of host memory that are locked, pinned, or waiting to be pinned once they are copied.
//
// Nothing here calls the driver, because free() runs in stream callbacks and inside the driver. pinning.hpp does that.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "core/settle.hpp"
#include "runtime/address_map.hpp"
#include "runtime/page_map.hpp"

namespace hf::settled {

// A large block that the program has freed.
struct FreedBlock {
  std::uintptr_t start = 0;
  std::size_t length = 0;
  Backing backing = Backing::normal;
};

struct Range {
  enum class Pin { none, changing, pinned };

  std::size_t size = 0;
  bool is_unasked = false;  // HUGEFIRST_SETTLE or a rule settled it, and not the program.
  bool is_locked = false;
  Pin pin = Pin::none;
  void* context = nullptr;  // While it is pinned.
  std::uint64_t context_id = 0;
  FreedBlock freed{};  // Set if its block was freed while it was pinned.

  // Pinning on copy, of which the program must notice nothing.
  bool is_watched = false;
  bool is_counted = false;  // As its first attempt left it.
  std::uint8_t attempts = 0;
  std::size_t copied_bytes = 0;  // Since the last attempt.
  std::uint64_t last_use = 0;
};

// Guarded by Lock::settled. Ranges do not overlap.
inline constinit AddressMap<Range> ranges;

inline constinit std::atomic<bool> is_used = false;
inline constinit std::atomic<bool> has_freed_ranges = false;

// With the lock held: the first range that overlaps this one.
std::pair<const std::uintptr_t, Range>* first_overlap(std::uintptr_t start, std::size_t size) noexcept;

enum class PinResult { pinned, over_limit, refused };

// Counts a pin that has failed, and says so the first time.
void note_pin_failure(PinResult result, std::size_t size) noexcept;

// Locks each page when it is touched, and faults none in. Counts the outcome. The range's record is made if it has
// none.
Settle lock(std::uintptr_t start, std::size_t size, std::size_t counted_bytes = 0) noexcept;

// Unlocks and forgets the ranges that overlap this one, except pinned ones. Returns whether none is left.
bool undo(std::uintptr_t start, std::size_t size) noexcept;

// `old_size` is that of the block which realloc has resized to this one, and has been counted.
void settle_new_block(std::uintptr_t start, std::size_t size, std::size_t old_size, Settle action) noexcept;

// False if the block is pinned, and so has to stay where it is. A lock stays if the mapping does.
bool undo_before_resize(std::uintptr_t start, std::size_t length, std::size_t new_length) noexcept;

// False if the block is pinned. It then stays mapped until an intercepted CUDA call has unregistered it.
bool let_go(const FreedBlock& block) noexcept;

// Whether the driver knows an address that the program takes for pageable or freed.
bool is_hidden(std::uintptr_t address) noexcept;

// The program is about to discard pages of a block that it does not know to be settled. Locked pages would refuse, so
// they are unlocked at once, with no lock of ours taken. A registration would keep the old pages, so the next call to
// the driver has to undo the ranges that next_to_undo finds.
void end_unasked(Span pages) noexcept;
inline constinit std::atomic<bool> has_ranges_to_undo = false;
Span next_to_undo(std::uintptr_t address) noexcept;

// A child inherits neither locks nor registrations. `give_back` takes the freed blocks that were still pinned.
void restart_in_child(void (*give_back)(const FreedBlock&) noexcept) noexcept;

}  // namespace hf::settled
