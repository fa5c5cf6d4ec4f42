#include "hooks/host/auto/auto_blocks.hpp"

#include <sys/mman.h>

#include "hooks/host/auto/fills.hpp"
#include "hooks/host/auto/helper.hpp"

namespace hf::auto_blocks {
namespace {

// A sparse block's few pages are worth keeping only if little can hide among them.
constexpr std::size_t max_kept_sparse_bytes = 8 * MiB;

// A block's last huge page reaches past its end.
constinit std::atomic<std::size_t> live_bytes = 0, overhang_bytes = 0;

std::size_t overhang_of(std::size_t size) noexcept { return round_up(size, huge_page_bytes) - size; }

bool may_overhang(std::size_t size) noexcept {
  return overhang_of(size) <= size / 32 || overhang_bytes + overhang_of(size) <= 16 * MiB + live_bytes / 32;
}

}  // namespace

Guess guess(const void* caller, std::size_t size, density::Contents contents) noexcept {
  const sites::Key site = sites::key_of(caller, contents);
  return {site, contents, sites::is_dense(site, size) && may_overhang(size)};
}

Guess guess_again(const void* block, const Granule& granule, std::size_t new_length) noexcept {
  const density::Contents contents{granule.was_zeroed};
  if (new_length == round_up(granule.size, huge_page_bytes)) return {granule.site, contents, granule.overhangs};
  fills::forget(block);
  return {granule.site, contents, density::is_dense(block, granule.size, contents)};
}

bool begin(char* block, Granule& granule, const Guess& guess, std::size_t old_bytes, Origin origin) noexcept {
  const std::size_t size = granule.size, length = round_up(size, huge_page_bytes);
  granule.site = guess.site;
  granule.was_zeroed = guess.contents == density::Contents::zeros;
  granule.overhangs = guess.is_dense && may_overhang(size);
  live_bytes += size;
  if (granule.overhangs) overhang_bytes += overhang_of(size);

  char* const start = block + old_bytes;
  char* const end = block + std::max(old_bytes, granule.overhangs || overhang_of(size) <= size / 32 ? length : round_down(size, huge_page_bytes));
  const auto fresh_bytes = static_cast<std::size_t>(end - start);
  const bool is_trusted = guess.is_dense && (origin == Origin::resized ? fresh_bytes <= old_bytes : sites::spend_trust(guess.site, fresh_bytes));
  // A mapping that has grown has the advice of its old end.
  if (origin == Origin::resized && old_bytes != length) os::advise(start, length - old_bytes, MADV_NOHUGEPAGE);
  if (is_trusted && fresh_bytes != 0) os::advise(start, fresh_bytes, MADV_HUGEPAGE);
  granule.shows_density = !is_trusted || origin == Origin::resized;
  if (fresh_bytes >= (is_trusted ? 4 : 2) * huge_page_bytes) {
    fills::follow({block, start, end, is_trusted ? end : start, guess.contents, is_trusted && origin == Origin::fresh});
    helper::wake();
  }
  return guess.is_dense && (is_trusted || old_bytes != 0);
}

void uncount(std::size_t size, bool overhangs) noexcept {
  live_bytes -= size;
  if (overhangs) overhang_bytes -= overhang_of(size);
}

std::optional<Backing> end(const void* block, const Granule& granule) noexcept {
  fills::forget(block);
  if (!granule.shows_density) return Backing::mixed;
  if (density::is_dense(block, granule.size, density::Contents{granule.was_zeroed})) {
    sites::note_dense(granule.site, granule.size);
    return Backing::mixed;
  }
  sites::note_sparse(granule.site);
  return granule.size <= max_kept_sparse_bytes ? std::optional(Backing::normal) : std::nullopt;
}

}  // namespace hf::auto_blocks
