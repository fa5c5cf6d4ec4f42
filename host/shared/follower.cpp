#include "host/shared/follower.hpp"

#include <algorithm>
#include <array>

#include "host/density/budget.hpp"
#include "host/density/probe.hpp"
#include "host/density/table.hpp"
#include "host/shared/pages.hpp"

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

class Look {
 public:
  explicit Look(const Pagemap& pagemap) noexcept : pagemap_(pagemap) {}

  Time run() noexcept {
    // The foremost use of each run of guesses earns for all of it.
    pages::check_guesses([](const pages::Use& use, void* self) noexcept { static_cast<Look*>(self)->note_use(use); }, this);
    note_use({});
    for (std::size_t i = 0; i < edges.size(); ++i) check_edge(i);
    if (spared_ == Time{}) search();
    return spared_;
  }

 private:
  bool is_used_here(std::uintptr_t granule) const noexcept { return pagemap_.count(granule).present_bytes != 0; }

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
    const std::size_t lead = std::min(budget::allowance_bytes() / 3 * 2, tuning::longest_lead_bytes);
    std::size_t earned = round_up(use.bytes * tuning::granules_earned, huge_page_bytes), distance = 0;
    std::uintptr_t at = use.granule + use.step;
    for (; range->span.contains(at) && distance < lead && earned != 0 && pages::may_collapse(); at += use.step, distance += up) {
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
      if (!is_used_here(at)) break;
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
        for (range = ranges.next(search_cursor); range && range->owner != Owner::shared;) range = ranges.next(range->span.end);
        if (!range) search_cursor = 0;
      }
      if (!range) return;
      const Span granules = range->span.inner(huge_page_bytes);
      std::uintptr_t at = std::max(search_cursor, granules.start);
      while (at < granules.end && is_known(at)) at += up;
      search_cursor = at < granules.end ? at + up : range->span.end;
      if (at >= granules.end || !is_used_here(at) || !is_full(at)) continue;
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
  has_own = false;
  return pages::are_possible() && undecided_bytes() >= tuning::min_followed_bytes;
}

Time look(const Pagemap& pagemap) noexcept { return has_mapped_any && pages::may_collapse() ? Look(pagemap).run() : Time{}; }

bool collapse(Time deadline) noexcept {
  for (std::uintptr_t at = 0; has_mapped_any && (at = full.first_in(everywhere)) != 0 && pages::may_collapse();) {
    if (os::monotonic_time() > deadline) return true;
    full.remove(at);
    if (range_of(at)) pages::collapse_full(at);
  }
  return false;
}

bool has_enough_to_follow() noexcept { return has_own && undecided_bytes() >= tuning::min_followed_bytes; }

}  // namespace hf::shared::follower
