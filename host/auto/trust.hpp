// Whether a heap may hand out memory that is resident all through: huge pages, or pages that another block has used.
//
// As the heap grows, a block now and then is put on trial, and stands for all since the last verdict. What they use
// earns a tenth of itself as credit, and what they leave unused spends it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/span.hpp"
#include "host/auto/density.hpp"

namespace hf {

class Trust {
 public:
  struct Subject {
    Span span{};
    bool is_clean = false, is_huge = false;
    density::Contents contents{};
  };

  // What a heap may be lent beyond its earnings: the first has it from the start, and all share it.
  static constexpr std::size_t allowance_bytes = 12 * MiB;
  void grant_allowance() noexcept {
    own_allowance_bytes_ = allowance_bytes;
    credit_ = std::int64_t{allowance_bytes / 3 * 2};
  }
  void share_allowance(std::size_t heaps) noexcept { own_allowance_bytes_ = allowance_bytes / heaps; }

  bool has_credit() const noexcept { return credit_ >= 0; }

  // `used_bytes` is without the new block. Without a verdict, a heap gets its credit and one step.
  bool allows_huge_pages(std::size_t size, std::size_t used_bytes) const noexcept {
    const auto credit = static_cast<std::size_t>(credit_);
    return credit_ > 0 && !is_in_doubt_ && (was_dense_ || size <= 2 * credit) &&
           used_bytes <= judged_bytes_ + min_step_bytes + credit + credit / 2;
  }

  // After blocks have been freed. Their waste has gone with them.
  void note_use(std::size_t used_bytes) noexcept {
    base_bytes_ = std::min(base_bytes_, used_bytes);
    judged_bytes_ = std::min(judged_bytes_, used_bytes);
    credit_ = std::clamp(credit_, -static_cast<std::int64_t>(min_step_bytes + used_bytes), max_credit(used_bytes));
  }

  // Whether the heap will have grown enough for the next trial.
  bool is_due(std::size_t used_bytes) const noexcept {
    return used_bytes > base_bytes_ + min_step_bytes + (credit_ > 0 && !is_in_doubt_ ? credit_ / 2 : 0);
  }

  // `used_bytes` is with the subject. If that is too short there is no trial, and false is returned.
  bool begin(const Subject& subject, std::size_t used_bytes, const density::Probe& memory) noexcept;

  enum class Verdict {
    none,
    dense,
    sparse,     // On pages that were not resident, so it cost nothing.
    wasteful,   // On resident ones.
    overdrawn,  // The same, and the credit is spent.
  };

  // A block that is being freed stands for no waste, so only a dense one counts.
  enum class Block : bool { stays, goes };
  Verdict judge(Block block, std::size_t used_bytes, const density::Probe& memory) noexcept;

 private:
  static constexpr std::size_t min_step_bytes = MiB;

  enum class Evidence { pages, canaries, data };

  std::int64_t max_credit(std::size_t used_bytes) const noexcept {
    return static_cast<std::int64_t>(own_allowance_bytes_ + used_bytes / 16);
  }

  std::int64_t credit_ = 0;
  std::size_t own_allowance_bytes_ = 0;
  std::size_t base_bytes_ = 0;    // The least that has been in use since the trial began.
  std::size_t judged_bytes_ = 0;  // The same since the last verdict.
  Subject subject_{};
  Evidence evidence_ = Evidence::pages;
  bool is_lent_ = false, was_dense_ = false;
  bool is_in_doubt_ =
      false;  // Zeros that were written to a huge page do not show, so the next trial is on normal ones.
};

}  // namespace hf
