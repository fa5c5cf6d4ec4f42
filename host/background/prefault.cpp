#include "host/background/prefault.hpp"

#include <atomic>

#include "host/density/charges.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "os/numa.hpp"
#include "runtime/locks.hpp"
#include "runtime/marks.hpp"

namespace hf::prefault {
namespace {

// What is left to do; `end` is 0 for nothing. The background thread holds Lock::prefault while it works on a granule.
constinit std::atomic<std::uintptr_t> next = 0, end = 0;
constinit std::atomic<bool> is_cancelled = false;

}  // namespace

// With several NUMA nodes, pages have to be faulted in by the thread that will use them.
bool request(Span granules) noexcept {
  if (granules.empty() || end != 0 || machine::cpu_count() == 1 || numa::has_several_nodes()) return false;
  const auto held = hold(Lock::prefault);
  next = granules.start;
  end = granules.end;
  return true;
}

void cancel(Span granules) noexcept {
  const auto is_in_hand = [&] { return end > granules.start && end <= granules.end; };
  if (!is_in_hand()) return;
  // Or the background thread would take the lock again at once.
  is_cancelled = true;
  const auto held = hold(Lock::prefault);
  if (is_in_hand()) end = 0;
  is_cancelled = false;
}

bool step() noexcept {
  if (end == 0 || is_cancelled) return false;
  const auto held = hold(Lock::prefault);
  if (end == 0) return false;
  const Span granule = granule_at(next.fetch_add(huge_page_bytes));
  // The program may have mapped something of its own there, or the advice may have been withdrawn.
  if ((marks::in(granule)&marks::changed) == 0 && density::charges::facts_of(granule.start).is_advised)
    os::advise(granule.data(), granule.size(), os::advice_populate_write);
  if (granule.end == end) end = 0;
  return true;
}

void restart_in_child() noexcept { end = 0, is_cancelled = false; }

}  // namespace hf::prefault
