#include "host/auto/trust.hpp"

#include <utility>

namespace hf {
namespace {

// Shares are in parts of this. A program may trap on inexact floating point.
constexpr std::size_t whole = 1000;

std::size_t resident_share(Span span, const density::Probe& memory) noexcept {
  const Span pages = span.outer(page_bytes);
  return memory.resident_bytes(pages.data(), pages.size()) * whole / std::max(pages.size(), page_bytes);
}

}  // namespace

bool Trust::begin(const Subject& subject, std::size_t used_bytes, const density::Probe& memory) noexcept {
  if (subject.span.size() < min_page_bytes) return false;
  base_bytes_ = used_bytes;
  subject_ = subject;
  if (subject.contents == density::Contents::zeros) {
    is_lent_ = subject.is_huge || !subject.is_clean;
    evidence_ = Evidence::data;
  } else if (subject.is_clean) {
    // Canaries must not be the first to touch a huge page, and a shorter block's neighbours touch them all.
    is_lent_ = subject.is_huge;
    evidence_ = !is_lent_                                ? Evidence::pages
                : subject.span.size() <= huge_page_bytes ? Evidence::canaries
                                                         : Evidence::data;
  } else {
    is_lent_ = resident_share(subject.span, memory) >= whole / 2;
    evidence_ = is_lent_ ? Evidence::canaries : Evidence::pages;
  }
  if (evidence_ == Evidence::canaries) density::write_canaries(subject.span);
  return true;
}

Trust::Verdict Trust::judge(Block block, std::size_t used_bytes, const density::Probe& memory) noexcept {
  std::size_t share = resident_share(subject_.span, memory);
  if (evidence_ != Evidence::pages && share >= whole / 2) {
    const std::size_t written = memory.samples_unlike(subject_.span, evidence_ == Evidence::data ? 0 : density::canary);
    if (written == 0 && evidence_ == Evidence::data && subject_.contents == density::Contents::unknown) {
      is_in_doubt_ = true;
      return Verdict::none;
    }
    // A page of any block is resident, for its header.
    const std::size_t one_page = page_bytes * whole / std::max(subject_.span.size(), page_bytes);
    share = std::min(share, written * whole / density::data_samples + one_page);
  }
  const auto gain = static_cast<std::int64_t>(share / 10 + share - whole);
  if (gain <= 0 && block == Block::goes) return Verdict::none;

  const bool was_lent = std::exchange(is_in_doubt_, false) || is_lent_;
  const std::size_t added_bytes = saturating_minus(used_bytes, std::exchange(judged_bytes_, used_bytes));
  const auto weight = static_cast<std::int64_t>(std::max(added_bytes, subject_.span.size()) / whole);
  const auto debt = static_cast<std::int64_t>(min_step_bytes);
  const std::int64_t floor = was_lent ? -debt - static_cast<std::int64_t>(used_bytes) : std::min(credit_, -debt);
  credit_ = std::clamp(credit_ + gain * weight, floor, max_credit(used_bytes));
  was_dense_ = gain > 0;
  if (was_dense_ || !is_lent_) return was_dense_ ? Verdict::dense : Verdict::sparse;
  return credit_ < 0 ? Verdict::overdrawn : Verdict::wasteful;
}

}  // namespace hf
