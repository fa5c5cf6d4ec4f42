#include "host/auto/trust.hpp"

#include <utility>

namespace hf {
namespace {

double resident_share(Span span, const density::Probe& memory) noexcept {
  const Span pages = span.outer(page_bytes);
  return static_cast<double>(memory.resident_bytes(pages.data(), pages.size())) / static_cast<double>(pages.size());
}

}  // namespace

bool Trust::begin(const Subject& subject, std::size_t used_bytes, const density::Probe& memory) noexcept {
  base_bytes_ = used_bytes;
  if (subject.span.size() < page_bytes) return false;
  subject_ = subject;
  if (subject.contents == density::Contents::zeros) {
    is_lent_ = subject.is_huge || !subject.is_clean;
    evidence_ = Evidence::data;
  } else if (subject.is_clean) {
    // Canaries must not be the first to touch a huge page, and a shorter block's neighbours touch them all.
    is_lent_ = subject.is_huge;
    evidence_ = !is_lent_ ? Evidence::pages : subject.span.size() <= huge_page_bytes ? Evidence::canaries : Evidence::data;
  } else {
    is_lent_ = resident_share(subject.span, memory) >= 0.5;
    evidence_ = is_lent_ ? Evidence::canaries : Evidence::pages;
  }
  if (evidence_ == Evidence::canaries) density::write_canaries(subject.span);
  return true;
}

Trust::Verdict Trust::judge(Block block, std::size_t used_bytes, std::size_t max_credit_bytes,
                            const density::Probe& memory) noexcept {
  const std::size_t added_bytes = std::max(saturating_minus(used_bytes, base_bytes_), subject_.span.size());
  double share = resident_share(subject_.span, memory);
  if (evidence_ != Evidence::pages && share >= 0.5) {
    const std::size_t written = memory.samples_unlike(subject_.span, evidence_ == Evidence::data ? 0 : density::canary);
    if (written == 0 && evidence_ == Evidence::data && subject_.contents == density::Contents::unknown) {
      doubtful_bytes_ += added_bytes;
      is_in_doubt_ = true;
      return Verdict::none;
    }
    // A page of any block is resident, for its header.
    share = std::min(share, static_cast<double>(written) / density::data_samples +
                                page_bytes / static_cast<double>(subject_.span.size()));
  }
  const double gain = share / 10 - (1 - share);
  if (gain <= 0 && block == Block::goes) return Verdict::none;

  const bool was_lent = std::exchange(is_in_doubt_, false) || is_lent_;
  const auto weight = static_cast<double>(added_bytes + std::exchange(doubtful_bytes_, 0));
  const auto debt = static_cast<std::int64_t>(min_step_bytes);
  const std::int64_t floor = was_lent ? -debt - static_cast<std::int64_t>(used_bytes) : std::min(credit_, -debt);
  credit_ = std::clamp(credit_ + static_cast<std::int64_t>(gain * weight), floor,
                       static_cast<std::int64_t>(max_credit_bytes));
  was_dense_ = gain > 0;
  return was_dense_ ? Verdict::dense : is_lent_ && credit_ < 0 ? Verdict::wasteful : Verdict::sparse;
}

}  // namespace hf
