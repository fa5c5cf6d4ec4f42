#include "host/auto/auto_blocks.hpp"

#include <sys/mman.h>

#include "host/auto/fills.hpp"
#include "os/memory.hpp"

namespace hf::auto_blocks {
namespace {

// A sparse block's few pages are worth keeping only if little can hide among them.
constexpr std::size_t max_kept_sparse_bytes = 8 * MiB + max_page_bytes;

// Each change of page size is a kernel mapping, and a process may have only 65,530. Past this, smaller blocks have
// none.
constexpr std::size_t max_divided_blocks = 8000, min_always_divided_bytes = 64 * MiB;

constinit std::atomic<std::size_t> live_blocks = 0;

// A block's last huge page reaches past its end. Only dense blocks earn an allowance for that.
constinit std::atomic<std::size_t> trusted_bytes = 0, overhang_bytes = 0;

std::size_t overhang_of(std::size_t size) noexcept { return round_up(size, huge_page_bytes) - size; }

// Only a dense block may spend the allowance for reaching further. As that runs out, it goes to those that need least.
bool needs_tail(std::size_t size, bool is_dense) noexcept {
  if (overhang_of(size) <= size / 32) return false;
  return !is_dense || overhang_bytes + 4 * overhang_of(size) > 22 * MiB + trusted_bytes / 16;
}

bool stays_normal(std::size_t size) noexcept {
  return live_blocks > max_divided_blocks && size < min_always_divided_bytes;
}

// The part of a block that had been used before it, and was resident.
Span lent_part(const void* block, const Granule& granule) noexcept {
  const std::size_t bytes = std::min(granule.lent_granules * huge_page_bytes, granule.size.load());
  return bytes == 0 ? Span{} : Span{to_number(block) + granule.offset, to_number(block) + bytes};
}

bool is_lent_part_used(const void* block, const Granule& granule, const density::Probe& memory) noexcept {
  const Span lent = lent_part(block, granule);
  return lent.empty() || memory.shows_data(lent.data(), lent.size(), granule.was_zeroed ? 0 : density::canary);
}

// For a block that has not been resized. Another thread may be freeing it.
bool is_seen_dense(const void* block, const Granule& granule, const density::Probe& memory) noexcept {
  const std::size_t size = granule.size, offset = granule.lent_granules * huge_page_bytes;
  if (!granule.is_trusted) return memory.is_dense(block, size, density::Contents{granule.was_zeroed.load()});
  // A short end would say little.
  return is_lent_part_used(block, granule, memory) &&
         (offset + size / 4 >= size || memory.shows_data(static_cast<const char*>(block) + offset, size - offset));
}

// What has grown on huge pages would always look dense.
bool has_been_filled(const void* block, const Granule& granule, const density::Probe& memory) noexcept {
  const density::Contents contents{granule.was_zeroed.load()};
  const std::size_t offset = granule.test_granule * huge_page_bytes;
  if (offset == 0 || offset >= granule.size) {
    return (granule.shows_density || is_lent_part_used(block, granule, memory)) &&
           memory.is_dense(block, granule.size, contents);
  }
  const char* const test = static_cast<const char*>(block) + offset;
  const std::size_t length = std::min(huge_page_bytes, granule.size - offset);
  return granule.tests_by_data ? memory.shows_data(test, length) : memory.is_dense(test, length, contents);
}

// The part of a block that is still on untouched normal pages, less a tail.
struct FreshPart {
  char *start, *end;

  std::size_t bytes() const noexcept { return static_cast<std::size_t>(end - start); }
};

// These two return whether the part gets huge pages on trust.
bool begin_fresh(char* block, Granule& granule, const Guess& guess, FreshPart fresh) noexcept {
  granule.test_granule = 0;
  granule.lent_granules =
      guess.is_dense ? static_cast<std::uint32_t>((to_number(fresh.start) - to_number(block)) / huge_page_bytes) : 0;
  if (const Span lent = lent_part(block, granule); !lent.empty() && !granule.was_zeroed) density::write_canaries(lent);
  granule.shows_density = !guess.is_dense;
  sites::note_block(guess.site, block);
  return guess.is_dense;
}

bool begin_resized(const char* block, Granule& granule, const Guess& guess, FreshPart& fresh) noexcept {
  const auto old_bytes = static_cast<std::size_t>(fresh.start - block);
  const std::size_t added_bytes = round_up(granule.size, huge_page_bytes) - old_bytes;
  const bool is_trusted = guess.is_dense && fresh.bytes() <= old_bytes;
  // A mapping that has grown has the advice of its old end.
  if (added_bytes != 0) os::advise(fresh.start, added_bytes, MADV_NOHUGEPAGE);
  if (added_bytes != 0 && !is_trusted) granule.test_granule = 0;
  if (is_trusted && fresh.bytes() != 0 && old_bytes >= 2 * huge_page_bytes * granule.test_granule) {
    granule.test_granule = static_cast<std::uint32_t>(old_bytes / huge_page_bytes);
    granule.tests_by_data = guess.shows_data;
    if (!guess.shows_data) fresh.start += huge_page_bytes;
  }
  granule.shows_density = true;
  return is_trusted;
}

}  // namespace

Guess guess(sites::Key site, std::size_t size, density::Contents contents, const density::Probe& memory) noexcept {
  if (const void* const last = sites::take_block_to_judge(site, size)) {
    const Granule& granule = page_map::at(last);
    if (is_seen_dense(last, granule, memory)) sites::note_dense(site, granule.size);
  }
  if (stays_normal(size) || !sites::spend_trust(site, size)) return guess_sparse(site, size, contents);
  return {site, contents, true, needs_tail(size, true)};
}

Guess guess_sparse(sites::Key site, std::size_t size, density::Contents contents) noexcept {
  return {site, contents, false, needs_tail(size, false), sites::is_hopeless(site)};
}

Guess guess_again(const void* block, const Granule& granule, std::size_t new_size,
                  const density::Probe& memory) noexcept {
  const density::Contents contents{granule.was_zeroed.load()};
  sites::forget_block(granule.site, block);
  if (round_up(new_size, huge_page_bytes) == round_up(granule.size, huge_page_bytes)) {
    return {granule.site, contents, granule.overhangs, granule.has_tail};
  }
  fills::forget(block);
  const bool is_dense = !stays_normal(new_size) && has_been_filled(block, granule, memory);
  return {granule.site,
          contents,
          is_dense,
          needs_tail(new_size, is_dense),
          !is_dense && sites::is_hopeless(granule.site),
          is_dense && memory.shows_data(block, granule.size)};
}

Begun begin(char* block, Granule& granule, const Guess& guess, std::size_t old_bytes, Origin origin) noexcept {
  const std::size_t size = granule.size, length = round_up(size, huge_page_bytes);
  granule.site = guess.site;
  granule.was_zeroed = guess.contents == density::Contents::zeros;
  granule.has_tail = guess.has_tail;
  granule.overhangs = guess.is_dense && !guess.has_tail;
  ++live_blocks;
  if (granule.overhangs) overhang_bytes += overhang_of(size);

  FreshPart fresh{block + old_bytes, block + std::max(old_bytes, length - (guess.has_tail ? huge_page_bytes : 0))};
  const bool is_fresh = origin == Origin::fresh;
  const bool is_trusted = granule.is_trusted =
      is_fresh ? begin_fresh(block, granule, guess, fresh) : begin_resized(block, granule, guess, fresh);
  if (is_trusted) trusted_bytes += size;
  if (is_trusted && fresh.bytes() != 0) os::advise(fresh.start, fresh.bytes(), MADV_HUGEPAGE);

  const bool is_followed = fresh.bytes() >= (is_trusted ? 4 : 3) * huge_page_bytes && !stays_normal(size);
  if (is_followed) {
    fills::follow(
        {block, fresh.start, fresh.end, is_trusted ? fresh.end : fresh.start, guess.contents, is_trusted && is_fresh});
  }
  return {.has_huge_pages = guess.is_dense && fresh.end != block && (is_trusted || old_bytes != 0),
          .is_followed = is_followed};
}

void uncount(std::size_t size, bool overhangs, bool is_trusted) noexcept {
  --live_blocks;
  if (is_trusted) trusted_bytes -= size;
  if (overhangs) overhang_bytes -= overhang_of(size);
}

std::optional<Backing> end(const void* block, const Granule& granule, const density::Probe& memory) noexcept {
  fills::forget(block);
  sites::forget_block(granule.site, block);
  // One page is quicker to ask about.
  const bool is_sparse_again =
      sites::is_hopeless(granule.site) &&
      !memory.is_resident(static_cast<const char*>(block) + round_down(granule.size / 2, page_bytes));
  const bool is_dense = !is_sparse_again && (granule.shows_density ? has_been_filled(block, granule, memory)
                                                                   : is_seen_dense(block, granule, memory));
  if (is_dense) sites::note_dense(granule.site, granule.size);
  // Its pages may be resident, and the next block of its site is measured on normal ones.
  if (is_dense || !granule.shows_density) return Backing::mixed;
  sites::note_sparse(granule.site);
  return granule.size <= max_kept_sparse_bytes ? std::optional(Backing::normal) : std::nullopt;
}

}  // namespace hf::auto_blocks
