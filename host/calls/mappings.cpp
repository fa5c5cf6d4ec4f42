#include "host/calls/mappings.hpp"

#include "host/background/thread.hpp"
#include "host/density/charges.hpp"
#include "host/density/tuning.hpp"
#include "host/mappings/events.hpp"
#include "host/mappings/fresh.hpp"
#include "host/mappings/share.hpp"
#include "host/shared/pages.hpp"
#include "os/machine.hpp"

namespace hf::mappings {
namespace {

using namespace density;
using Kind = MemoryCall::Kind;

bool may_be_packed(const MemoryCall& call) noexcept {
  return call.kind == Kind::map && !call.is_placed && call.protection == read_write && is_followed(call) &&
         (call.flags & ~MAP_NORESERVE) == (MAP_PRIVATE | MAP_ANONYMOUS) && fresh::may_pack(call.target.size());
}

}  // namespace

bool looks_before(const MemoryCall& call) noexcept {
  if (call.kind == Kind::map) return is_on && (call.is_placed || may_be_packed(call));
  return is_on && (call.kind == Kind::unmap || call.kind == Kind::remap || call.purges());
}

bool looks_after(const MemoryCall& call) noexcept {
  if (call.kind == Kind::map) return is_on && (call.is_placed || call.target.size() >= tuning::min_mapping_bytes);
  return is_on && (call.kind == Kind::remap || call.kind == Kind::protect || call.gives(MADV_HUGEPAGE) ||
                   call.gives(MADV_NOHUGEPAGE));
}

Span before(const MemoryCall& call) noexcept {
  if (call.kind == Kind::map && !call.is_placed) {
    const Access access;
    return access ? fresh::pack(call.target.size(), call.flags) : Span{};
  }
  if (call.unmaps()) share::measure_leaving(call.pages);
  shared::pages::check_guesses_in(call.pages);
  post({before_call, call});
  return {};
}

void after(const MemoryCall& call) noexcept { post({after_call, call}); }

bool populates(const MemoryCall& call) noexcept {
  return is_on && call.kind == Kind::map && (call.flags & MAP_POPULATE) != 0 && is_followed(call) &&
         call.protection == read_write && call.target.size() >= huge_page_bytes && fresh::would_advice_help() &&
         os::knows_advice(os::advice_populate_write);
}

void populate(Span pages) noexcept {
  const Span granules = pages.inner(huge_page_bytes);
  charges::speculate(granules, predictor::of_mapping(pages.size()));
  os::advise(pages.data(), pages.size(), os::advice_populate_write);
  for (std::uintptr_t at = granules.start; at < granules.end; at += huge_page_bytes)
    charges::confirm(at, charges::Pages::as_they_are);
}

void call_background_for_shared(std::size_t new_bytes) noexcept {
  static constinit std::atomic<std::size_t> all_bytes = 0;
  if ((all_bytes += new_bytes) >= tuning::min_followed_bytes) background::wake();
}

void call_background(std::size_t new_bytes) noexcept {
  static constinit std::atomic<std::size_t> unannounced_bytes = 0;
  static constinit std::atomic<std::chrono::nanoseconds> last_wake{};
  const bool has_work =
      needs_following.load(std::memory_order_relaxed) || charges::bytes() > tuning::min_watched_excess_bytes;
  if (!has_work || !fresh::would_advice_help()) return;
  if (!background::is_running() && !background::is_away_after_fork()) return void(background::keep_running());
  // Waking it costs more than a mapping does.
  if (predictor::was_sparse(predictor::of_mapping(new_bytes))) return;
  if ((unannounced_bytes += new_bytes) < 2 * huge_page_bytes) return;
  unannounced_bytes = 0;
  background::keep_running();
  if (const auto now = os::monotonic_time(); now - last_wake.load() > tuning::longest_nap_among_faults) {
    last_wake = now;
    background::nudge();
  }
}

}  // namespace hf::mappings
