#include "host/medium/arena.hpp"

#include <utility>

#include "host/common/glibc_thresholds.hpp"
#include "host/common/tally.hpp"
#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
#include "host/density/probe.hpp"
#include "host/density/speculation.hpp"
#include "host/density/tuning.hpp"
#include "host/medium/granules.hpp"
#include "host/pages/long_blocks.hpp"
#include "host/pages/pages.hpp"
#include "os/machine.hpp"
#include "os/numa.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::medium {
namespace {

using namespace density;

constexpr auto relaxed = std::memory_order_relaxed;

// Another thread may fill a buffer, and a huge page that it shares with a neighbour would lie on that one's node.
bool may_share_huge_pages(bool is_apart) noexcept { return !is_apart || !numa::is_spread(); }

std::size_t advise_granules(std::uint8_t arena, Span granules, bool is_apart) noexcept {
  if (!machine::thp_enabled() || !may_share_huge_pages(is_apart)) return 0;
  return speculation::advise(granules, predictor::of_arena(arena), speculation::Caller::malloc).bytes_below_peak;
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

bool is_huge(Span span) noexcept { return charges::facts_of(span.start + span.size() / 2).is_advised; }

void Arena::open(std::uint8_t number) noexcept {
  source_ = predictor::of_arena(number);
  chunks_.open(number, follows_density ? advise_granules : nullptr);
}

void Arena::publish() noexcept {
  used_bytes_.store(chunks_.used_bytes(), relaxed);
  dirty_bytes_.store(chunks_.dirty_bytes(), relaxed);
  surplus_bytes_.store(chunks_.surplus_bytes(), relaxed);
  low_water_bytes_ = std::min(low_water_bytes_, chunks_.dirty_bytes());
}

// A source that is not dense has left most of its surplus untouched, so there we first see what a block gets.
[[gnu::noinline]] bool Arena::may_use_surplus(std::size_t bytes) noexcept {
  const std::size_t wanted = predictor::likely_bytes(source_) != 0 ? bytes : std::min(bytes, tuning::point_bytes);
  return speculation::reusable_bytes(wanted) == wanted;
}

// Only a block on surplus or fresh pages can make us hold more than glibc would. On others it would lie under glibc
// too. Returns whether its pages may stay as they are.
[[gnu::noinline]] bool Arena::note_new(const Chunks::Carved& carved, Span added, host::Fill fill) noexcept {
  carved.chunk->is_new = true;
  const Span clean = added & carved.clean;
  // Blocks that are allocated first and filled later are found by the follower.
  if (!carved.untouched.empty() && !charges::facts_of(carved.untouched.end - 1).is_advised &&
      may_share_huge_pages(carved.chunk->is_apart()))
    follower::follow(carved.untouched, Owner::heap, source_);
  // The gaps between aligned blocks are part of it.
  if (!clean.empty())
    last_fresh_ = {clean.start - last_fresh_.end < huge_page_bytes ? last_fresh_.start : clean.start, clean.end};

  const bool is_dense = predictor::likely_bytes(source_) != 0;
  const auto contents = fill == host::Fill::zeros ? charges::Contents::zeros
                        : is_dense                ? charges::Contents::resident
                                                  : charges::Contents::partly_resident;
  std::size_t left = carved.surplus_bytes;
  for (const Span dirty : {Span{added.start, clean.start}, Span{clean.end, added.end}}) {
    const Span part = dirty & Span{dirty.start, dirty.start + left};
    if (!part.empty()) charges::reuse(part, source_, contents);
    left -= part.size();
  }
  return is_dense || carved.surplus_bytes < min_apart_bytes || speculation::reusable_bytes(1) != 0;
}

// Clearing them by hand would make all the pages of a sparse block resident, and its arena look dense from then on.
[[gnu::noinline]] bool Arena::is_cheaper_to_discard(Span dirty) const noexcept {
  const bool is_worth_a_look = predictor::likely_bytes(source_) == 0 || dirty.size() > max_small_bytes;
  const Span pages = dirty.inner(page_bytes);
  return is_worth_a_look && probe::is_allowed() && !probe::is_dense(probe::resident_bytes(pages), pages.size());
}

template <class Carve>
Arena::Made Arena::add(Chunks::Order order, std::size_t old_size, host::Fill fill, Chunk* unparked,
                       Carve carve) noexcept {
  Made made;
  Span unwanted;
  for (bool has_purged = false;; has_purged = true, purge(unlimited, Chunks::Which::surplus)) {
    const HeldLock held(Lock::medium, mutex);
    release_held(std::exchange(unparked, nullptr));
    if (follows_density) {
      if (last_fresh_.size() >= tuning::shortest_sample_gap_bytes)
        speculation::sample(source_, std::exchange(last_fresh_, {last_fresh_.end, last_fresh_.end}), Moment::request);
      if (chunks_.surplus_bytes() != 0 && !has_purged && !may_use_surplus(order.size - old_size)) continue;
    }
    const Chunks::Carved carved = carve(order);
    if (carved.chunk != nullptr) {
      const Span whole = carved.chunk->whole();
      const Span added = carved.chunk->block() & Span{whole.start + old_size, whole.end};
      if (order.size > glibc::mmap_threshold_bytes.load(relaxed)) carved.chunk->set_surplus(order.size);
      const bool is_new = carved.surplus_bytes != 0 || !carved.clean.empty();
      if (follows_density && is_new && !note_new(carved, added, fill)) unwanted = added.inner(page_bytes);
      clean_streak_bytes_.store(carved.clean.empty() ? 0 : clean_streak_bytes_.load(relaxed) + carved.clean.size(),
                                relaxed);
      tally::note_grown(saturating_minus(carved.clean.size(), carved.bytes_below_peak));
      made = {carved.chunk, carved.clean};
    }
    publish();
    break;
  }
  if (!follows_density || made.chunk == nullptr) return made;
  if (const Span block = made.chunk->block();
      fill == host::Fill::zeros && block.size() - made.clean.size() >= min_apart_bytes && is_cheaper_to_discard(block))
    unwanted = block.inner(page_bytes);
  // Without the lock, since a library that watches for pages to leave may allocate.
  if (!unwanted.empty()) granules::discard(made.clean = unwanted);
  if (fill == host::Fill::none && !made.clean.empty() && predictor::writes_zeros(source_))
    made.has_canaries = true, charges::add_canaries(made.clean);
  return made;
}

// These three are flattened to keep their structs in registers. A copy through memory waits for all earlier stores, and
// the program has often just filled a block.
[[gnu::flatten]] Arena::Made Arena::allocate(Chunks::Order order, host::Fill fill, Chunk* unparked) noexcept {
  const Made made = add(order, 0, fill, unparked, [&](const Chunks::Order& full) { return chunks_.carve(full); });
  if (made.chunk == nullptr) return made;
  count_in(*made.chunk);
  if (is_long(*made.chunk)) {
    // Its pages are counted at once, and the figures of a killed process have to agree.
    if (counts_small_blocks && this_thread.exit_is_watched) flush_thread_counters();
    if (is_huge(made.chunk->block())) count_placement(Space::host, HUGEFIRST_BLOCK_HUGE);
    if (2 * made.clean.size() < order.size) count(Space::host, Counter::cache_hits);
  }
  return made;
}

[[gnu::flatten]] bool Arena::resize(Chunk& chunk, std::size_t size) noexcept {
  count_out(chunk);
  if (size > chunk.size) {
    add({.size = size, .is_apart = chunk.is_apart()}, chunk.size, host::Fill::none, swap_parked(nullptr),
        [&](const Chunks::Order& order) { return chunks_.grow(chunk, order); });
  } else {
    const HeldLock held(Lock::medium, mutex);
    chunks_.shrink(chunk, size,
                   charges::bytes() != 0 ? end_charge(chunk, {chunk.whole().start + size, chunk.whole().end}) : 0);
    release_held(nullptr);
    publish();
  }
  count_in(chunk);
  return chunk.size == size;
}

// Returns how much was never seen in use, and so stays surplus.
[[gnu::noinline]] std::size_t Arena::end_charge(const Chunk& chunk, Span part) noexcept {
  if (chunk.is_new && part.start == chunk.block().start) speculation::sample(source_, part, Moment::release);
  return charges::release(part);
}

void Arena::release_held(Chunk* chunk) noexcept {
  if (chunk != nullptr) {
    if (chunk->is_new || charges::bytes() != 0)
      chunk->set_surplus(std::max(chunk->surplus_bytes(), end_charge(*chunk, chunk->block())));
    count_out(*chunk);
    chunks_.release(*chunk);
  }
  if (chunks_.surplus_bytes() != 0 && (glibc::are_set.load(relaxed) || !allows_parking.load(relaxed)))
    tally::ask_for_account();
  // Adding up the process's idle memory is worth it at a new high, and now and then.
  const std::size_t idle = chunks_.dirty_bytes() + parks_up_to_.load(relaxed);
  if (idle > noticed_bytes_ + MiB || ++releases_ % 4096 == 0) {
    noticed_bytes_ = idle;
    tally::ask_for_account();
  }
}

[[gnu::flatten]] void Arena::release(Chunk& chunk) noexcept {
  glibc::note_freed(chunk.size);
  const HeldLock held(Lock::medium, mutex);
  const std::size_t size = chunk.size;
  release_held(&chunk);
  // A parked block could be all that keeps much free space from the end of the heap, where glibc would give it back.
  if (chunks_.dirty_bytes() - chunks_.surplus_bytes() >
      std::max(glibc::trim_threshold_bytes.load(relaxed), tuning::max_hidden_by_parking_bytes)) {
    parks_up_to_.store(0, relaxed);
    release_held(swap_parked(nullptr));
  } else if (size > parks_up_to_.load(relaxed) && !counts_small_blocks && allows_parking.load(relaxed) &&
             glibc::may_keep(size, 0)) {
    parks_up_to_.store(size, relaxed);
  }
  publish();
}

void Arena::unpark() noexcept {
  const HeldLock held(Lock::medium, mutex);
  parks_up_to_.store(0, relaxed);
  release_held(swap_parked(nullptr));
  publish();
}

template <class WithLock>
std::size_t Arena::purge_with(WithLock with_lock, std::size_t bytes, Chunks::Which which) noexcept {
  std::size_t done = 0;
  Chunk* discarded = nullptr;
  while (true) {
    std::optional<Chunks::Taken> taken;
    with_lock([&] {
      if (discarded != nullptr) chunks_.release(*discarded, discarded->block().inner(page_bytes));
      if (done < bytes)
        taken = chunks_.take_dirty(std::min(bytes - done, os::is_bare_thread ? tuning::purge_step_bytes : unlimited),
                                   which);
      if (!taken && bytes == unlimited && which == Chunks::Which::any) taken = chunks_.take_clean_granules();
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

[[gnu::noinline]] std::size_t Arena::purge(std::size_t bytes, Chunks::Which which) noexcept {
  const auto with_lock = [&](auto work) {
    const HeldLock held(Lock::medium, mutex);
    work();
  };
  return purge_with(with_lock, bytes, which);
}

std::size_t Arena::purge_without_waiting(std::size_t bytes, Chunks::Which which) noexcept {
  std::size_t done = 0;
  if (bytes != 0) if_free(Lock::medium, mutex, [&] { done = purge_with([](auto work) { work(); }, bytes, which); });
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
}

}  // namespace hf::medium
