#include "trace/sampler.hpp"

#include "core/sampling.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/fast_path_limit.hpp"
#include "runtime/page_map.hpp"
#include "trace/settings.hpp"

constinit thread_local std::size_t hugefirst_bytes_to_sample = 0;

namespace hf::trace::sampler {
namespace {

// A granule's marks have a bit for each 16 bytes.
constexpr std::size_t bit_span_bytes = 16, word_span_bytes = 64 * bit_span_bytes;

[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint64_t random_state = 0;

std::size_t next_gap() noexcept {
  return sampling::gap_bytes(settings.sample_bytes, sampling::next_random(random_state));
}

std::size_t word_of(const void* block) noexcept { return to_number(block) % huge_page_bytes / word_span_bytes; }
std::uint64_t bit_of(const void* block) noexcept { return std::uint64_t{1} << to_number(block) / bit_span_bytes % 64; }

}  // namespace

void start() noexcept {
  limit_bytes = settings.sample_bytes == 0 ? 0 : std::min(config.threshold_bytes, max_small_bytes) + 1;
  // jemalloc sets 16 KiB aside for such a block. That must stay a small part of the heap, and out of counts and limits.
  // But without it every free is slower for good, also after a late trace has ended.
  const bool is_counted = !settings.is_late && (config.reports() || config.host_limit.is_set());
  alignment = settings.sample_bytes >= 512 * KiB && !is_counted ? 64 * KiB : 1;
}

void restart_in_child() noexcept { random_state = hugefirst_bytes_to_sample = 0; }

bool choose_at_end_of_gap(std::size_t size) noexcept {
  if (random_state == 0) {
    random_state = arch::cycles() ^ to_number(&random_state) << 20U;
    hugefirst_bytes_to_sample = next_gap();
    return chooses(size);
  }
  hugefirst_bytes_to_sample = next_gap();
  return true;
}

bool mark(const void* block) noexcept {
  if (limit_bytes == 0) return true;
  Granule* const granule = page_map::find_or_add(block);
  if (granule == nullptr) return false;
  if (granule->has_block_at(block)) return true;
  auto* words = granule->sample_marks.load(std::memory_order_acquire);
  if (words == nullptr) words = page_map::fill_slot(granule->sample_marks, huge_page_bytes / word_span_bytes);
  if (words == nullptr) return false;
  words[word_of(block)].fetch_or(bit_of(block), std::memory_order_relaxed);
  fast_path::inspect_on_free(block);
  return true;
}

bool unmark(const void* block) noexcept {
  if (limit_bytes == 0) return true;
  const Granule* const granule = page_map::find(block);
  if (granule == nullptr) return false;
  auto* const words = granule->sample_marks.load(std::memory_order_acquire);
  if (words == nullptr || (words[word_of(block)].load(std::memory_order_relaxed) & bit_of(block)) == 0) {
    return granule->has_block_at(block);
  }
  words[word_of(block)].fetch_and(~bit_of(block), std::memory_order_relaxed);
  return true;
}

}  // namespace hf::trace::sampler
