#include "host/medium/arena.hpp"

#include <utility>

#include "host/medium/granules.hpp"
#include "host/medium/long_blocks.hpp"
#include "host/pages.hpp"
#include "host/tally.hpp"
#include "os/machine.hpp"
#include "os/numa.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::medium {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

std::size_t kept_bytes() noexcept { return std::min(2 * longest_freed_bytes.load(relaxed), 64 * MiB); }

// Each arena has a huge page that it has only begun. With many arenas, that has to be a small share of each.
std::size_t min_bytes_for_huge_pages() noexcept {
  return huge_page_bytes * (std::min<std::size_t>(arena_count.load(relaxed), 10) + 1);
}

void count_in(const Chunk& chunk) noexcept {
  if (counts_small_blocks || is_long(chunk)) add_bytes(Space::host, chunk.block().size());
  if (is_long(chunk)) long_blocks::note(chunk.block());
}

void count_out(const Chunk& chunk) noexcept {
  if (counts_small_blocks || is_long(chunk)) remove_bytes(Space::host, chunk.block().size());
  if (is_long(chunk)) long_blocks::forget(chunk.block());
}

}  // namespace

bool is_huge(Span span) noexcept { return granules::is_huge(span.start + span.size() / 2); }

void Arena::open(std::uint8_t number) noexcept {
  chunks_.set_arena(number);
  if (number == 0) trust_.grant_allowance();
}

std::size_t Arena::spare_bytes() const noexcept { return saturating_minus(dirty_bytes_.load(relaxed), kept_bytes()); }

void Arena::publish() noexcept {
  used_bytes_.store(chunks_.used_bytes(), relaxed);
  dirty_bytes_.store(chunks_.dirty_bytes(), relaxed);
  low_water_bytes_ = std::min(low_water_bytes_, chunks_.dirty_bytes());
}

[[gnu::noinline]] Trust::Verdict Arena::end_trial(Trust::Block block) noexcept {
  std::exchange(on_trial_, nullptr)->is_on_trial.store(false, relaxed);
  const std::size_t used = chunks_.used_bytes();
  trust_.share_allowance(arena_count.load(relaxed));
  const Trust::Verdict verdict = trust_.judge(block, used, density::kernel);
  // Sparse blocks cost the program next to nothing, so trials in dirty space would be most of its time. Those rest
  // if that space was not resident; and if the block has gone again, for as long as the heap grows no further.
  constexpr std::size_t calls_of_rest = 128;
  const bool rests = verdict == Trust::Verdict::sparse || verdict == Trust::Verdict::none;
  rest_ = {rests ? calls_of_rest : 0, verdict == Trust::Verdict::none ? used + huge_page_bytes : unlimited};
  return verdict;
}

[[gnu::noinline]] void Arena::begin_trial(Made made, std::size_t old_size, density::Contents contents) noexcept {
  const Span added = made.chunk->block() & Span{made.chunk->whole().start + old_size, made.chunk->whole().end};
  Trust::Subject subject{added, made.prefers_discarding, is_huge(added) && !made.prefers_discarding, contents};
  if (made.clean.size() >= std::min(added.size() / 2, MiB / 4)) {
    subject = {made.clean, true, is_huge(made.clean), contents};
  } else if (chunks_.dirty_bytes() <= kept_bytes() ||
             (rest_.calls != 0 && chunks_.used_bytes() <= rest_.max_used_bytes)) {
    subject = {};
  }
  if (!trust_.begin(subject, chunks_.used_bytes(), density::kernel)) return;
  on_trial_ = made.chunk;
  on_trial_->is_on_trial.store(true, relaxed);
}

// Clearing by hand makes every page resident.
bool Arena::prefers_discarding(const Chunks::Carved& carved) const noexcept {
  const Span block = carved.chunk->block().inner(page_bytes);
  if (block.size() < 128 * KiB || 2 * carved.clean.size() > block.size()) return false;
  if (!trust_.has_credit() && chunks_.dirty_bytes() > kept_bytes()) return true;
  return follows_density && block.size() >= MiB / 2 && density::may_probe() &&
         !density::kernel.is_resident(block.data() + round_down(block.size() / 2, page_bytes)) &&
         density::kernel.resident_bytes(block.data(), block.size()) < block.size() / 8;
}

template <class Carve>
Arena::Made Arena::add(Chunks::Order order, std::size_t old_size, density::Contents contents, Chunk* unparked,
                       Carve carve) noexcept {
  Made made;
  std::size_t wasted_bytes = 0;
  {
    const HeldLock held(Lock::medium, mutex);
    release_held(unparked);
    const std::size_t added = order.size - old_size, used = chunks_.used_bytes() + added;
    const bool is_due = follows_density && trust_.is_due(used) && density::may_probe();
    if (is_due && on_trial_ != nullptr && end_trial(Trust::Block::stays) == Trust::Verdict::overdrawn &&
        bytes_until_purge_ == 0) {
      // Not again for long: where dense and sparse blocks are mixed, the dense ones pay for it.
      wasted_bytes = spare_bytes();
      bytes_until_purge_ = 64 * wasted_bytes;
    }
    order.wants_huge_pages = follows_density && trust_.allows_huge_pages(added, chunks_.used_bytes()) &&
                             density::may_probe() && used + huge_page_bytes >= min_bytes_for_huge_pages() &&
                             machine::thp_enabled() && (order.size < min_mapped_bytes || !numa::is_spread());
    const Chunks::Carved carved = carve(order);
    if (carved.chunk != nullptr) {
      made = {carved.chunk, carved.clean, contents == density::Contents::zeros && prefers_discarding(carved)};
      if (is_due) begin_trial(made, old_size, contents);
      rest_.calls = saturating_minus(rest_.calls, 1);
      bytes_until_purge_ = saturating_minus(bytes_until_purge_, added);
      clean_streak_bytes_.store(made.clean.empty() ? 0 : clean_streak_bytes_.load(relaxed) + made.clean.size(),
                                relaxed);
      tally::note_grown(made.clean.size());
    }
    publish();
  }
  if (wasted_bytes != 0) purge(wasted_bytes);
  return made;
}

// These three are flattened to keep their structs in registers. A copy through memory waits for all earlier stores, and
// the program has often just filled a block.
[[gnu::flatten]] Arena::Made Arena::allocate(Chunks::Order order, density::Contents contents,
                                             Chunk* unparked) noexcept {
  const Made made = add(order, 0, contents, unparked, [&](const Chunks::Order& full) { return chunks_.carve(full); });
  if (made.chunk == nullptr) return made;
  count_in(*made.chunk);
  if (is_long(*made.chunk)) {
    if (is_huge(made.chunk->block())) count_placement(Space::host, HUGEFIRST_BLOCK_HUGE);
    if (2 * made.clean.size() < order.size) count(Space::host, Counter::cache_hits);
  }
  return made;
}

[[gnu::flatten]] bool Arena::resize(Chunk& chunk, std::size_t size) noexcept {
  count_out(chunk);
  if (size > chunk.size) {
    add({.size = size, .is_apart = chunk.is_apart()}, chunk.size, density::Contents::unknown, swap_parked(nullptr),
        [&](const Chunks::Order& order) {
          const Chunks::Carved grown = chunks_.grow(chunk, order);
          chunk.is_on_trial.store(&chunk == on_trial_, relaxed);
          return grown;
        });
  } else {
    const HeldLock held(Lock::medium, mutex);
    if (&chunk == on_trial_) end_trial(Trust::Block::goes);
    chunks_.shrink(chunk, size);
    release_held(nullptr);
    publish();
  }
  count_in(chunk);
  return chunk.size == size;
}

void Arena::release_held(Chunk* chunk) noexcept {
  if (chunk != nullptr) {
    if (chunk == on_trial_) end_trial(Trust::Block::goes);
    count_out(*chunk);
    chunks_.release(*chunk);
  }
  trust_.note_use(chunks_.used_bytes());
  // Adding up the process's idle memory is worth it at a new high, and now and then.
  const std::size_t idle = chunks_.dirty_bytes() + parks_up_to_.load(relaxed);
  if (idle > noticed_bytes_ + MiB || ++releases_ % 4096 == 0) {
    noticed_bytes_ = idle;
    tally::ask_for_account();
  }
}

[[gnu::flatten]] void Arena::release(Chunk& chunk) noexcept {
  if (chunk.size > longest_freed_bytes.load(relaxed)) longest_freed_bytes.store(chunk.size, relaxed);
  const HeldLock held(Lock::medium, mutex);
  if (chunk.size > parks_up_to_.load(relaxed) && !counts_small_blocks) parks_up_to_.store(chunk.size, relaxed);
  release_held(&chunk);
  publish();
}

void Arena::end_trial_of(const Chunk& chunk) noexcept {
  const HeldLock held(Lock::medium, mutex);
  if (&chunk == on_trial_) end_trial(Trust::Block::goes);
}

void Arena::unpark() noexcept {
  const HeldLock held(Lock::medium, mutex);
  parks_up_to_.store(0, relaxed);
  release_held(swap_parked(nullptr));
  publish();
}

template <class WithLock>
std::size_t Arena::purge_with(WithLock with_lock, std::size_t bytes, Chunks::Holes holes) noexcept {
  std::size_t done = 0;
  Chunk* discarded = nullptr;
  while (true) {
    std::optional<Chunks::Taken> taken;
    with_lock([&] {
      if (discarded != nullptr) chunks_.release(*discarded, discarded->block().inner(page_bytes));
      if (done < bytes) taken = chunks_.take_dirty(bytes - done, holes);
      if (!taken && bytes == unlimited) taken = chunks_.take_clean_granules();
      publish();
      noticed_bytes_ = std::min(noticed_bytes_, idle_bytes());
    });
    if (!taken) return done;
    discarded = taken->chunk;
    discarded != nullptr ? granules::discard(discarded->block().inner(page_bytes))
                         : pages::give_back(taken->granules.data(), taken->granules.size());
    done += taken->dirty_bytes;
  }
}

[[gnu::noinline]] std::size_t Arena::purge(std::size_t bytes, Chunks::Holes holes) noexcept {
  const auto with_lock = [&](auto work) {
    const HeldLock held(Lock::medium, mutex);
    work();
  };
  return purge_with(with_lock, bytes, holes);
}

std::size_t Arena::purge_without_waiting(std::size_t bytes, Chunks::Holes holes) noexcept {
  std::size_t done = 0;
  if (bytes != 0) if_free(Lock::medium, mutex, [&] { done = purge_with([](auto work) { work(); }, bytes, holes); });
  return done;
}

void Arena::purge_unneeded() noexcept {
  unpark();
  std::size_t unneeded = 0;
  {
    const HeldLock held(Lock::medium, mutex);
    unneeded = low_water_bytes_;
  }
  purge(unneeded);
  const HeldLock held(Lock::medium, mutex);
  low_water_bytes_ = chunks_.dirty_bytes();
  // About what a program could have filled since the last call.
  bytes_until_purge_ = saturating_minus(bytes_until_purge_, 10 * GiB);
}

}  // namespace hf::medium
