#include "hooks/host/auto/sites.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "hooks/backing/short_walk.hpp"

namespace hf::sites {
namespace {

// Runtimes allocate everything through a few wrappers.
constexpr int frames_in_key = 4;

// One wrong verdict makes at most this much resident, or one block.
constexpr std::size_t max_streak_bytes = 32 * MiB;

struct Verdict {
  std::atomic<Key> site;
  std::atomic<std::size_t> largest_bytes, trust_bytes, streak;
  std::atomic<Key> last_site;
  std::atomic<const void*> last_block;
  std::atomic<std::size_t> last_size;
};

constinit std::array<Verdict, 1024> verdicts{};

Verdict& verdict_for(Key site) noexcept { return verdicts[site % verdicts.size()]; }

}  // namespace

Key key_of(const void* caller, density::Contents contents) noexcept {
  auto hash = static_cast<std::uint64_t>(contents);
  walk_from(caller, [&hash, frames = 0](const void* address) mutable {
    hash = (hash ^ hash >> 32U ^ to_number(address)) * 0x9e3779b97f4a7c15;
    return ++frames < frames_in_key;
  });
  return static_cast<Key>(hash >> 32U);
}

bool is_dense(Key site, std::size_t size) noexcept {
  const Verdict& verdict = verdict_for(site);
  return verdict.site == site && size / 4 <= verdict.largest_bytes;
}

bool spend_trust(Key site, std::size_t bytes) noexcept {
  std::atomic<std::size_t>& trust = verdict_for(site).trust_bytes;
  std::size_t left = trust;
  return left >= bytes && trust.compare_exchange_strong(left, left - bytes);
}

void note_block(Key site, const void* block, std::size_t size) noexcept {
  verdict_for(site).last_site = site;
  verdict_for(site).last_size = size;
  verdict_for(site).last_block = block;
}

void forget_block(Key site, const void* block) noexcept {
  verdict_for(site).last_block.compare_exchange_strong(block, nullptr);
}

void look_at_last_block(Key site, std::size_t next_size, density::Contents contents) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.last_site != site || (verdict.site == site && verdict.trust_bytes >= next_size)) return;
  const void* const block = verdict.last_block.exchange(nullptr);
  const std::size_t size = verdict.last_size;
  if (block != nullptr && density::is_dense(block, size, contents)) note_dense(site, size);
}

void note_dense(Key site, std::size_t size) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.site.exchange(site) != site) verdict.largest_bytes = verdict.streak = 0;
  const std::size_t largest = verdict.largest_bytes =
      std::max(verdict.largest_bytes.load(), round_up(size, huge_page_bytes));
  verdict.trust_bytes = std::max(largest, std::min(largest * ++verdict.streak, max_streak_bytes));
}

void note_sparse(Key site) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.site == site) verdict.largest_bytes = verdict.trust_bytes = verdict.streak = 0;
}

}  // namespace hf::sites
