#include "hooks/host/auto/sites.hpp"

#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "core/size.hpp"

namespace hf::sites {
namespace {

// Runtimes allocate everything through a few wrappers.
constexpr int frames_in_key = 4, max_steps = 32;

struct Verdict {
  std::atomic<Key> site;
  std::atomic<std::size_t> largest_bytes, trust_bytes;
};

constinit std::array<Verdict, 1024> verdicts{};

Verdict& verdict_for(Key site) noexcept { return verdicts[site % verdicts.size()]; }

struct Trail {
  const void* caller;
  std::uint64_t hash;
  int frames = 0, steps = 0;
};

_Unwind_Reason_Code add_frame(_Unwind_Context* context, void* state) noexcept {
  Trail& trail = *static_cast<Trail*>(state);
  const std::uintptr_t address = _Unwind_GetIP(context);
  if (trail.frames != 0 || address == to_number(trail.caller)) {
    trail.hash = (trail.hash ^ trail.hash >> 32U ^ address) * 0x9e3779b97f4a7c15;
    ++trail.frames;
  }
  return trail.frames == frames_in_key || ++trail.steps == max_steps ? _URC_END_OF_STACK : _URC_NO_REASON;
}

}  // namespace

Key key_of(const void* caller, density::Contents contents) noexcept {
  Trail trail{caller, static_cast<std::uint64_t>(contents)};
  _Unwind_Backtrace(add_frame, &trail);
  return static_cast<Key>(trail.hash >> 32U);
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

void note_dense(Key site, std::size_t size) noexcept {
  Verdict& verdict = verdict_for(site);
  if (verdict.site.exchange(site) != site) verdict.largest_bytes = 0;
  verdict.trust_bytes = verdict.largest_bytes = std::max(verdict.largest_bytes.load(), size);
}

void note_sparse(Key site) noexcept {
  if (Verdict& verdict = verdict_for(site); verdict.site == site) verdict.largest_bytes = verdict.trust_bytes = 0;
}

}  // namespace hf::sites
