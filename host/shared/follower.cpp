#include "host/shared/follower.hpp"

#include <algorithm>
#include <array>

#include "host/density/budget.hpp"
#include "host/density/probe.hpp"
#include "host/density/table.hpp"
#include "host/shared/pages.hpp"
#include "os/arch/instructions.hpp"

namespace hf::shared::follower {
namespace {

using namespace density;
using pages::decided;
using pages::down;
using pages::Step;
using pages::up;

// A granule that was not full when it was last seen, and the way in which a writer would go on from it.
struct Edge {
  std::uintptr_t granule = 0;
  Step step = 0;

  bool operator==(const Edge&) const = default;
};

// Only with an Access.
constinit std::array<Edge, tuning::watched_edges> edges{};
constinit std::size_t next_edge = 0;

constinit std::atomic<bool> has_mapped_any = false, has_own = false;

// Only the background thread uses these.
constinit GranuleSet full{};
constinit std::uintptr_t search_cursor = 0;
constinit bool has_seen_fill = false, begins_anywhere = false;

std::uintptr_t any_address_in(Span span) noexcept {
  return span.start + arch::cycles() * 0x9e3779b97f4a7c15 % std::max<std::size_t>(span.size(), 1);
}

void watch(Edge edge) noexcept {
  if (std::ranges::count(edges, edge) != 0) return;
  auto* const vacant = std::ranges::find(edges, Edge{});
  *(vacant != edges.end() ? vacant : &edges[next_edge++ % edges.size()]) = edge;
}

std::optional<Range> range_of(std::uintptr_t granule) noexcept {
  const Access access;
  const std::optional<Range> range = access ? ranges.holding(granule_at(granule)) : std::nullopt;
  return range && range->owner == Owner::shared ? range : std::nullopt;
}

bool is_known(std::uintptr_t granule) noexcept { return decided.contains(granule) || full.contains(granule); }
bool is_full(std::uintptr_t granule) noexcept { return probe::resident_bytes(granule_at(granule)) == huge_page_bytes; }

std::size_t undecided_bytes() noexcept {
  const Access access;
  std::size_t bytes = 0;
  ranges.for_each(access && has_mapped_any ? everywhere : Span{}, [&](const Range& range) {
    const Span granules = range.owner == Owner::shared ? range.span.inner(huge_page_bytes) : Span{};
    for (std::uintptr_t at = granules.start; at < granules.end && bytes < tuning::min_followed_bytes; at += up)
      bytes += decided.contains(at) ? 0 : huge_page_bytes;
  });
  return bytes;
}

// Whether this process has normal pages of it mapped. Where the kernel does not say which are huge, a child takes a
// whole granule for a huge page, or each worker of a server would ask for a collapse of each.
bool is_used_here(const Pagemap& pagemap, std::uintptr_t granule) noexcept {
  const auto scanned = pagemap.scan(granule);
  const std::size_t present = scanned ? scanned->resident_bytes : pagemap.count(granule).present_bytes;
  const bool is_huge = scanned ? scanned->huge_bytes != 0 : present == huge_page_bytes && !has_own && !has_seen_fill;
  if (is_huge) decided.add(granule);
  return present != 0 && !is_huge;
}

class Look {
 public:
  explicit Look(const Pagemap& pagemap) noexcept : pagemap_(pagemap) {}

  Time run() noexcept {
    // The foremost use of each run of guesses earns for all of it.
    pages::check_guesses([](const pages::Use& use, void* self) noexcept { static_cast<Look*>(self)->note_use(use); },
                         this);
    note_use({});
    for (std::size_t i = 0; i < edges.size(); ++i) check_edge(i);
    if (spared_ == Time{}) search();
    return spared_;
  }

 private:
  void note_use(const pages::Use& use) noexcept {
    const std::uintptr_t distance = std::max(use.granule, run_.granule) - std::min(use.granule, run_.granule);
    if (use.step == run_.step && distance <= tuning::longest_lead_bytes / 4) {
      const bool is_ahead = (use.granule > run_.granule) == (use.step == up);
      run_ = {is_ahead ? use.granule : run_.granule, use.step, run_.bytes + use.bytes};
      return;
    }
    if (const pages::Use done = std::exchange(run_, use); done.bytes != 0) guess_beyond(done);
  }

  // A collapse fails if the writer fills a hole meanwhile, so granules that it has begun are passed over.
  void guess_beyond(const pages::Use& use) noexcept {
    const std::optional<Range> range = range_of(use.granule);
    if (!range || range->is_left_alone) return;
    const std::size_t lead = std::min(budget::size_bytes() / 3 * 2, tuning::longest_lead_bytes);
    std::size_t earned = round_up(use.bytes * tuning::granules_earned, huge_page_bytes), distance = 0;
    std::uintptr_t at = use.granule + use.step;
    for (; range->span.contains(at) && distance < lead && earned != 0 && pages::may_collapse();
         at += use.step, distance += up) {
      if (is_known(at) || probe::resident_bytes(granule_at(at)) != 0) continue;
      const std::size_t most = std::min(earned, round_up(lead - distance, huge_page_bytes));
      const Span wanted = range->span & (use.step == up ? Span{at, at + most} : Span{at + up - most, at + up});
      const Time cpu_time = os::cpu_time_of_thread();
      const std::size_t bytes = pages::guess(wanted, range->source, use.step);
      if (bytes == 0 && probe::resident_bytes(granule_at(at)) == 0) break;
      earned -= bytes;
      spared_ += os::cpu_time_of_thread() - cpu_time;
    }
    while (range->span.contains(at) && is_known(at)) at += use.step;
    if (const Access access; access && range->span.contains(at)) watch({at, use.step});
  }

  // Notes the full granules from this one on, and returns how many bytes they are. The next is watched.
  std::size_t walk(std::uintptr_t& at, Step step, Span range) noexcept {
    std::size_t bytes = 0;
    for (; range.contains(at) && !is_known(at) && bytes < tuning::longest_lead_bytes; at += step, bytes += up) {
      if (!is_full(at)) {
        if (const Access access; access) watch({at, step});
        break;
      }
      if (!is_used_here(pagemap_, at)) break;
      full.add(at);
    }
    return bytes;
  }

  // Only one that has been seen to fill shows a writer. A reader may stand before a hole that is meant to stay.
  void check_edge(std::size_t number) noexcept {
    Edge edge;
    if (const Access access; access) edge = edges[number];
    if (edge.granule == 0) return;
    const std::optional<Range> range = range_of(edge.granule);
    if (range && !decided.contains(edge.granule) && !is_full(edge.granule)) return;
    if (const Access access; access) edges[number] = {};
    if (!range || decided.contains(edge.granule)) return;
    // A child has its parent's edges, which another process may have filled long ago.
    has_seen_fill = has_seen_fill || pagemap_.count(edge.granule).own_bytes == huge_page_bytes;
    std::uintptr_t at = edge.granule;
    while (range->span.contains(at) && full.contains(at)) at += edge.step;
    const std::size_t bytes = walk(at, edge.step, range->span);
    if (at == edge.granule) return;
    predictor::note_dense(range->source, bytes);
    guess_beyond({at - edge.step, edge.step, std::max(bytes, huge_page_bytes)});
  }

  void search() noexcept {
    for (std::size_t left = tuning::searched_granules; left > 0; --left) {
      std::optional<Range> range;
      if (const Access access; access) {
        for (range = ranges.next(search_cursor); range && range->owner != Owner::shared;)
          range = ranges.next(range->span.end);
        if (!range) search_cursor = 0;
      }
      if (!range) return;
      const Span granules = range->span.inner(huge_page_bytes);
      // Workers that search side by side find more if each begins elsewhere.
      if (std::exchange(begins_anywhere, false)) search_cursor = round_down(any_address_in(granules), huge_page_bytes);
      std::uintptr_t at = std::max(search_cursor, granules.start);
      while (at < granules.end && is_known(at)) at += up;
      search_cursor = at < granules.end ? at + up : range->span.end;
      if (at >= granules.end || !is_used_here(pagemap_, at) || !is_full(at)) continue;
      std::uintptr_t below = at + down;
      walk(at, up, granules);
      walk(below, down, granules);
    }
  }

  const Pagemap& pagemap_;
  pages::Use run_{};
  Time spared_{};
};

}  // namespace

void expect_fill(Span granules) noexcept {
  has_mapped_any = has_own = true;
  if (granules.empty() || is_full(granules.start)) return;
  watch({granules.start, up});
  watch({granules.end + down, down});
}

bool restart_in_child() noexcept {
  if (!has_mapped_any) return false;
  has_own = has_seen_fill = false;
  begins_anywhere = true;
  return pages::are_possible() && undecided_bytes() >= tuning::min_followed_bytes;
}

Time look(const Pagemap& pagemap) noexcept {
  return has_mapped_any && pages::may_collapse() ? Look(pagemap).run() : Time{};
}

// Other processes may have the same list. So each goes its own way through it, and passes over what another has
// collapsed since, which has taken the pages out of its tables.
bool collapse(const Pagemap& pagemap, Time deadline) noexcept {
  for (std::uintptr_t first = 0; has_mapped_any && (first = full.first_in(everywhere)) != 0 && pages::may_collapse();) {
    if (os::monotonic_time() > deadline) return true;
    const std::optional<Range> range = range_of(first);
    const std::uintptr_t other = range ? full.first_in({any_address_in({first, range->span.end}), range->span.end}) : 0;
    const std::uintptr_t at = other != 0 ? other : first;
    full.remove(at);
    if (range && is_used_here(pagemap, at)) pages::collapse_full(at);
  }
  return false;
}

bool is_one_of_many() noexcept { return has_mapped_any && !has_own && !has_seen_fill; }

bool has_enough_to_follow() noexcept { return has_own && undecided_bytes() >= tuning::min_followed_bytes; }

}  // namespace hf::shared::follower
