#include "host/large/auto_blocks.hpp"

#include <atomic>
#include <utility>
#include "host/background/prefault.hpp"
#include "host/background/thread.hpp"
#include "host/density/budget.hpp"
#include "host/density/call_site.hpp"
#include "host/density/charges.hpp"
#include "host/density/follower.hpp"
#include "host/density/probe.hpp"
#include "host/density/speculation.hpp"

namespace hf::auto_blocks {
namespace {

using namespace density;

// Of the live blocks whose last granule may be huge.
constinit std::atomic<std::size_t> overhang_bytes = 0;

Source sampled(Source source) noexcept {
  speculation::sample_last_range(source);
  return source;
}

}  // namespace

Source source_of_new(const void* caller) noexcept { return sampled(predictor::of_call_site(key_of_call_site(caller))); }
Source source_of_resized(const Granule& granule) noexcept { return sampled(Source{granule.source}); }

std::size_t advisable_length(Source source, std::size_t size) noexcept {
  const std::size_t length = round_up(size, huge_page_bytes), overhang = length - size;
  const bool is_affordable = overhang_bytes + overhang <= budget::size_bytes() / tuning::overhang_divisor;
  const bool overhangs = overhang < tuning::point_bytes || (is_affordable && predictor::likely_bytes(source) != 0);
  return overhangs ? length : length - huge_page_bytes;
}

Begun begin(Granule& granule, const Layout& layout) noexcept {
  const Source source{granule.source};
  overhang_bytes += granule.overhang_bytes =
      static_cast<std::uint32_t>(saturating_minus(layout.advisable_bytes, layout.pages.size()));
  const Span advisable = Span::of(layout.pages.data(), layout.advisable_bytes);
  const Span old = Span::of(layout.pages.data(), layout.old_bytes), fresh = advisable & Span{old.end, advisable.end};
  if (layout.is_reused) {
    charges::note_advised(old);
    charges::reuse(old, source, layout.needs_zeros ? charges::Contents::zeros : charges::Contents::resident);
  }
  const speculation::Advised advised = speculation::advise(fresh, source, speculation::Caller::malloc);
  if (!layout.needs_zeros && predictor::writes_zeros(source))
    charges::add_canaries(layout.pages & Span::of(fresh.data(), advised.bytes));
  predictor::set_last_range(source, layout.is_reused ? layout.pages : layout.pages & Span{old.end, layout.pages.end});
  follower::follow(advisable, Owner::block, source);
  // Another site's history is too weak a reason to make pages resident.
  if (predictor::was_dense(source) && advised.bytes >= tuning::min_prefaulted_bytes && background::is_running() &&
      prefault::request(Span::of(fresh.data(), advised.bytes)))
    background::nudge();
  // A wake-up takes longer than a sparse block does.
  if (advised.bytes < fresh.size() && needs_following)
    predictor::was_sparse(source) ? void(background::keep_running()) : background::wake();
  return {advised.bytes != 0 || (!old.empty() && charges::facts_of(old.start + old.size() / 2).is_advised),
          advised.bytes_below_peak};
}

void let_go(Span granules) noexcept {
  overhang_bytes -= std::exchange(page_map::at(granules.data()).overhang_bytes, 0);
  prefault::cancel(granules);
  follower::forget(granules);
}

std::optional<Backing> end(Span pages, Source source) noexcept {
  const Span granules = pages.outer(huge_page_bytes);
  let_go(granules);
  if (!(predictor::last_range(source) & pages).empty()) predictor::set_last_range(source, {});
  speculation::sample(source, pages, Moment::release);
  const bool is_dense =
      predictor::likely_bytes(source) != 0 && probe::is_dense(probe::resident_bytes(pages), pages.size());
  const bool has_huge_pages = charges::forget(granules);
  if (is_dense) return Backing::mixed;
  // A sparse one saves the next such block two system calls. glibc reuses a block of this size too, as it is.
  return !has_huge_pages && pages.size() <= tuning::max_kept_sparse_bytes ? std::optional(Backing::normal)
                                                                          : std::nullopt;
}

}  // namespace hf::auto_blocks
