#include "host/auto/auto_blocks.hpp"

#include <sys/mman.h>

#include "host/auto/fills.hpp"
#include "host/auto/helper.hpp"
#include "os/memory.hpp"

namespace hf::auto_blocks {
namespace {

// A sparse block's few pages are worth keeping only if little can hide among them.
constexpr std::size_t max_kept_sparse_bytes = 8 * MiB + page_bytes;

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

bool fresh_part_shows_data(const void* block, const Granule& granule) noexcept {
  const std::size_t offset = granule.fresh_granule * huge_page_bytes;
  return density::shows_data(static_cast<const char*>(block) + offset, saturating_minus(granule.size, offset));
}

// What has grown on huge pages would always look dense.
bool has_been_filled(const void* block, const Granule& granule) noexcept {
  const density::Contents contents{granule.was_zeroed};
  const std::size_t offset = granule.test_granule * huge_page_bytes;
  if (offset == 0 || offset >= granule.size) return density::is_dense(block, granule.size, contents);
  const char* const test = static_cast<const char*>(block) + offset;
  const std::size_t length = std::min(huge_page_bytes, granule.size - offset);
  return granule.tests_by_data ? density::shows_data(test, length) : density::is_dense(test, length, contents);
}

}  // namespace

Guess guess(const void* caller, std::size_t size, density::Contents contents) noexcept {
  const sites::Key site = sites::key_of(caller, contents);
  sites::look_at_last_block(site, size, contents);
  const bool is_dense = sites::is_dense(site, size) && !stays_normal(size);
  return {site, contents, is_dense, needs_tail(size, is_dense)};
}

Guess guess_again(const void* block, const Granule& granule, std::size_t new_size) noexcept {
  const density::Contents contents{granule.was_zeroed};
  if (round_up(new_size, huge_page_bytes) == round_up(granule.size, huge_page_bytes)) {
    return {granule.site, contents, granule.overhangs, granule.has_tail};
  }
  fills::forget(block);
  sites::forget_block(granule.site, block);
  const bool is_dense = !stays_normal(new_size) && has_been_filled(block, granule);
  return {granule.site, contents, is_dense, needs_tail(new_size, is_dense),
          is_dense && density::shows_data(block, granule.size)};
}

bool begin(char* block, Granule& granule, const Guess& guess, std::size_t old_bytes, Origin origin) noexcept {
  const std::size_t size = granule.size, length = round_up(size, huge_page_bytes);
  granule.site = guess.site;
  granule.was_zeroed = guess.contents == density::Contents::zeros;
  granule.has_tail = guess.has_tail;
  granule.overhangs = guess.is_dense && !guess.has_tail;
  ++live_blocks;
  if (granule.overhangs) overhang_bytes += overhang_of(size);

  const bool is_resized = origin == Origin::resized;
  char* start = block + old_bytes;
  char* const end = block + std::max(old_bytes, length - (guess.has_tail ? huge_page_bytes : 0));
  const auto fresh_bytes = [&] { return static_cast<std::size_t>(end - start); };
  const bool is_trusted =
      guess.is_dense && (is_resized ? fresh_bytes() <= old_bytes : sites::spend_trust(guess.site, fresh_bytes()));
  // A mapping that has grown has the advice of its old end.
  if (is_resized && old_bytes != length) os::advise(start, length - old_bytes, MADV_NOHUGEPAGE);
  if (!is_resized || (!is_trusted && old_bytes != length)) granule.test_granule = 0;
  if (!is_resized)
    granule.fresh_granule = static_cast<std::uint32_t>((start != end ? old_bytes : length) / huge_page_bytes);
  if (is_resized && is_trusted && start != end && old_bytes >= 2 * huge_page_bytes * granule.test_granule) {
    granule.test_granule = static_cast<std::uint32_t>(old_bytes / huge_page_bytes);
    granule.tests_by_data = guess.shows_data;
    if (!guess.shows_data) start += huge_page_bytes;
  }
  granule.is_trusted = is_trusted;
  if (is_trusted) trusted_bytes += size;
  if (is_trusted && start != end) os::advise(start, fresh_bytes(), MADV_HUGEPAGE);
  granule.shows_density = !is_trusted || is_resized;
  if (!is_resized && (!is_trusted || start != end)) {
    sites::note_block(guess.site, block, size, is_trusted ? std::optional(old_bytes) : std::nullopt);
  }
  if (fresh_bytes() >= (is_trusted ? 4 : 3) * huge_page_bytes && !stays_normal(size)) {
    fills::follow({block, start, end, is_trusted ? end : start, guess.contents, is_trusted && !is_resized});
    helper::wake();
  } else if (guess.is_dense && trusted_bytes > 32 * MiB) {
    helper::keep_running();
  }
  return guess.is_dense && end != block && (is_trusted || old_bytes != 0);
}

void uncount(std::size_t size, bool overhangs, bool is_trusted) noexcept {
  --live_blocks;
  if (is_trusted) trusted_bytes -= size;
  if (overhangs) overhang_bytes -= overhang_of(size);
}

std::optional<Backing> end(const void* block, const Granule& granule) noexcept {
  fills::forget(block);
  sites::forget_block(granule.site, block);
  const bool is_dense = granule.shows_density ? has_been_filled(block, granule) : fresh_part_shows_data(block, granule);
  if (is_dense) sites::note_dense(granule.site, granule.size);
  if (is_dense || !granule.shows_density) return Backing::mixed;
  sites::note_sparse(granule.site);
  return granule.size <= max_kept_sparse_bytes ? std::optional(Backing::normal) : std::nullopt;
}

}  // namespace hf::auto_blocks
