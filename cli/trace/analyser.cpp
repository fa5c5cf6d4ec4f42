#include "cli/trace/analyser.hpp"

#include <hugefirst/hook.h>

#include "cli/trace/address_table.hpp"
#include "cli/trace/cache_model.hpp"
#include "cli/trace/holdings.hpp"
#include "cli/trace/java_heap.hpp"
#include "cli/trace/mapped_ranges.hpp"
#include "cli/trace/peak_probe.hpp"
#include "core/policy.hpp"
#include "core/sampling.hpp"

namespace hf::cli {
namespace {

using trace::Op;

struct Block {
  std::uint64_t size : 61, is_sampled : 1, is_large : 1, is_old : 1;
  std::uint32_t site;
  std::uint32_t born;  // Microseconds, wrapping: one long-lived block in four million passes for a short-lived one.
};

// For device, pinned and large host blocks, which are few.
struct Details {
  Event allocation;
  Block block;
  bool was_measured = false;
  double copied_bytes = 0, untouched_bytes = 0;
};

class Analyser {
 public:
  Analyser(const Replay& replay, const ProcessIdentity& process, const Scope& scope)
      : replay_(replay), process_(process), scope_(scope) {
    if (scope.period.start <= 0) begin_period();
  }

  void take(const Event& event) {
    if (!levels_.empty() && (event.op != Op::level || event.microseconds != result_.microseconds)) [[unlikely]]
      apply_levels();
    if (event.microseconds > result_.microseconds) advance(event.microseconds);
    if (!is_in_checkpoint_ && event.op != Op::cached) ++result_.events;
    if (event.op == Op::allocate) return allocate(event);
    if (event.op == Op::release) return release(event.space(), event.addresses[0]);
    take_rare(event);
  }

  Analysis finish() {
    apply_levels();
    advance(
        std::max({std::min(scope_.last_microseconds, scope_.period.to()), scope_.period.from(), result_.microseconds}));
    const FinalPeak final_peak = scope_.last_microseconds <= scope_.period.to() ? scope_.final_peak : FinalPeak{};
    result_.peak_huge_bytes = std::max(result_.peak_huge_bytes, final_peak.huge_bytes);
    if (final_peak.huge_bytes != 0 && final_peak.bytes > result_.peak_resident_bytes)
      result_.huge_sample.take(final_peak.bytes, final_peak.huge_bytes);
    result_.reachable_bytes = moment_.total() + unfilled_bytes() + mapped_.accessible_room();
    if (final_peak.bytes > std::max(whole(result_.highest_moment.total()), kernels_peak_bytes_))
      infer_last_growth(static_cast<double>(final_peak.bytes));
    probe_.pass(UINT64_MAX, true, *this);
    // One that the period ends in the middle of may well have ended later.
    if (scope_.last_microseconds <= scope_.period.to())
      regions_.finish(result_.microseconds, [&](const Region& region) { add_region(region); });
    for (const Space space : traced_spaces) {
      for (auto& [address, details] : spaces_[space].details) {
        judge_if_unmeasured(details);
        close(details);
      }
    }
    if (rough_moment_.total() > 1.05 * result_.highest_moment.total()) result_.highest_moment = rough_moment_;
    holdings_.finish();
    result_.most_held_bytes +=
        std::max(static_cast<double>(result_.peak_resident_bytes) - result_.highest_moment.total(), 0.0);
    return std::move(result_);
  }

  // For the probe.
  std::vector<Holding> holdings() const {
    std::vector<Holding> all;
    for (std::uint32_t site = 0; site < result_.sites.size(); ++site) {
      if (const Holding holding = holdings_.holding_of(site); holding.bytes > 0 && holding.space != Space::device)
        all.push_back(holding);
    }
    return all;
  }

  std::optional<Holding> holding_at(std::uint64_t address) {
    const Details* const pinned = block_around(Space::pinned, address);
    const auto site = pinned != nullptr ? pinned->block.site : mapped_.site_at(address);
    return site ? std::optional(holdings_.holding_of(*site)) : std::nullopt;
  }

  template <class Visit>
  void for_each_private(Visit visit) {
    spaces_[Space::host].blocks.for_each([&](std::uint64_t address, const Block& block) {
      visit(Span{address, address + block.size}, result_.sites[block.site].stack, weight_of(block));
    });
    mapped_.for_each_private([&](Span span, std::uint32_t site) { visit(span, result_.sites[site].stack, 1); });
  }

 private:
  using Age = Holdings::Age;

  struct SpaceState {
    AddressTable<Block> blocks;
    std::map<std::uint64_t, Details> details;
    std::uint64_t shortages = 0, event_of_last_shortage = 0;
    std::size_t last_shortage = 0;
  };

  struct Released {
    std::uint64_t address;
    Block block;
    bool was_short_lived;
    std::optional<Details> details;
  };

  void advance(std::uint64_t microseconds) {
    if (!probe_.is_done()) probe_.pass(microseconds, !is_in_checkpoint_, *this);
    // The sampler has seen what happened between events.
    for (; !sampled_.empty() && sampled_[0].microseconds < microseconds; sampled_ = sampled_.subspan(1)) {
      advance_to(std::max(sampled_[0].microseconds, result_.microseconds));
      holdings_.set_level(Timeline::resident, static_cast<double>(sampled_[0].bytes));
      result_.peak_resident_bytes = std::max(result_.peak_resident_bytes, sampled_[0].bytes);
    }
    advance_to(microseconds);
  }

  void advance_to(std::uint64_t microseconds) {
    if (!is_in_period_ && microseconds >= scope_.period.from()) begin_period();
    result_.microseconds = microseconds;
    if (!is_in_period_) return;
    holdings_.advance(microseconds);
    follow_added(microseconds);
  }

  double private_bytes() const {
    return holdings_.bytes(Space::host) + holdings_.bytes(Space::pinned) + mapped_.private_bytes();
  }

  // In a late trace, new blocks may lie on pages that were resident before. So their own peak says who held the most.
  void follow_added(std::uint64_t microseconds) {
    const double bytes = private_bytes() - private_bytes_before_,
                 shared = mapped_.shared_bytes() - shared_bytes_before_;
    result_.added.set(0, bytes);
    result_.added.advance(microseconds - scope_.period.from());
    result_.added_shared_bytes = std::max(result_.added_shared_bytes, shared);
    if (!process_.is_late || bytes + shared <= most_added_bytes_) return;
    most_added_bytes_ = bytes + shared;
    holdings_.mark_highest_moment();
  }

  void add_region(const Region& region) {
    if (!is_in_period_) return;
    result_.regions[region.name].add(region);
    if (scope_.observer != nullptr && scope_.observer->region) scope_.observer->region(region);
  }

  void begin_period() {
    is_in_period_ = true;
    Analysis fresh;
    fresh.first_microseconds = fresh.microseconds = moment_.microseconds = scope_.period.from();
    fresh.sites = std::move(result_.sites);
    fresh.timeline = std::move(result_.timeline);
    fresh.highest_moment = moment_;
    fresh.most_held_bytes = moment_.anonymous_bytes + moment_.shared_bytes;
    fresh.at_job_peak = std::move(result_.at_job_peak);
    fresh.peak_resident_bytes = whole(moment_.total());
    fresh.peak_huge_bytes = huge_bytes_;
    fresh.peak_shared_bytes = mapped_.shared_bytes();
    result_ = std::move(fresh);
    for (const Space space : traced_spaces) spaces_[space].shortages = 0;
    private_bytes_before_ = private_bytes();
    shared_bytes_before_ = mapped_.shared_bytes();
    holdings_.begin_period();
    holdings_.mark_highest_moment();
    holdings_.advance(result_.microseconds);
  }

  std::uint32_t site_of(const Event& event) {
    const trace::Attributes& attributes = event.attributes;
    if (attributes.space != HUGEFIRST_DEVICE)
      return holdings_.site_of(event.stack(), Space{attributes.space}, attributes.device);
    const bool may_be_pooled = attributes.call == HUGEFIRST_CALL_PLAIN || attributes.call == HUGEFIRST_CALL_VIRTUAL;
    if (may_be_pooled && replay_.is_in_tensor_pool(event.stack())) return holdings_.pool_on(attributes.device);
    return holdings_.site_of(event.stack(), Space::device, attributes.device,
                             attributes.call == trace::tensor_call ? Holder::tensors : Holder::blocks);
  }

  // A multiple of 1/256, so that sums are exact and what is freed comes back to zero.
  double weight_of(const Block& block) const {
    return block.is_sampled ? std::round(256 * sampling::weight(block.size, process_.sample_bytes)) / 256 : 1;
  }

  [[gnu::always_inline]] void hold(const Block& block, double blocks) {
    const auto size = static_cast<double>(block.size);
    holdings_.hold(block.site, {blocks * size, blocks, blocks * (std::abs(blocks) - 1) * size * size},
                   block.is_old ? Age::old : Age::recent);
  }

  [[gnu::always_inline]] Block add_block(const Event& event, std::uint64_t born, bool is_old) {
    const Space space{event.attributes.space};
    const Block block{event.size() & (UINT64_MAX >> 3U),
                      (event.attributes.flags & trace::sampled) != 0,
                      space != Space::host || event.size() > MiB,
                      is_old,
                      site_of(event),
                      static_cast<std::uint32_t>(born)};
    // An address that is still live was freed where we could not see it.
    while (!spaces_[space].blocks.add(event.addresses[0], block)) release(space, event.addresses[0]);
    hold(block, weight_of(block));
    if (block.is_large) (spaces_[space].details[event.addresses[0]] = {event, block}).allocation.microseconds = born;
    return block;
  }

  void allocate(const Event& event) {
    const trace::Attributes& attributes = event.attributes;
    const Space space{attributes.space};
    const Block block = add_block(event, event.microseconds, !is_in_period_);
    const double weight = weight_of(block);
    if (result_.sites[block.site].holder != Holder::pool)
      holdings_.count(block.site, weight, weight * static_cast<double>(block.size), 0);
    if (space == Space::device) pool_refusal_ = {};
    if (attributes.call == HUGEFIRST_CALL_ASYNC || attributes.call == HUGEFIRST_CALL_POOL)
      result_.sites[block.site].is_stream_ordered = true;
    Figures& figures = result_.sites[block.site].figures;
    figures[Figure::allocations_variance] += weight * (weight - 1);
    if ((attributes.flags & HUGEFIRST_BLOCK_HUGE) != 0) figures[Figure::huge_allocations] += weight;
    if ((attributes.flags & HUGEFIRST_BLOCK_FELL_BACK) != 0) figures[Figure::fallbacks] += weight;
    if ((attributes.flags & trace::cache_hit) != 0) figures[Figure::cache_hits] += weight;
    if (block.is_large && space == Space::host) {
      is_mapping_newest_ = false;
      if ((attributes.flags & HUGEFIRST_BLOCK_HUGE) != 0 && !Policy{attributes.policy}.is_auto())
        result_.has_forced_huge_pages = true;
    }
    if (is_cacheable(event)) look_in_cache(event, figures);
  }

  static bool is_cacheable(const Event& allocation) {
    return allocation.attributes.space == HUGEFIRST_DEVICE && allocation.attributes.call == HUGEFIRST_CALL_PLAIN &&
           (allocation.attributes.flags & HUGEFIRST_BLOCK_FROM_HOOK) == 0 && allocation.size() != 0;
  }

  void look_in_cache(const Event& event, Figures& figures) {
    const auto needed = caches_[event.attributes.device].take(event.attributes.context, event.size());
    if (!needed || (event.attributes.flags & trace::cache_hit) != 0) return;
    ++figures[Figure::avoidable_misses];
    result_.evidence.device_cache_bytes = std::max(result_.evidence.device_cache_bytes, *needed);
    if (Policy{event.attributes.policy}.is_off()) result_.evidence.has_device_off = true;
  }

  // `undo` is for a tentative release.
  void release(Space space, std::uint64_t address, std::optional<Released>* undo = nullptr) {
    if (undo != nullptr) undo->reset();
    SpaceState& state = spaces_[space];
    const std::optional<Block> found = state.blocks.remove(address);
    if (!found) return;
    const Block& block = *found;
    const double weight = weight_of(block);
    hold(block, -weight);
    const bool is_short_lived = !block.is_old && !is_in_checkpoint_ &&
                                static_cast<std::uint32_t>(result_.microseconds) - block.born < short_life_microseconds;
    if (is_short_lived) {
      holdings_.count(block.site, 0, 0, weight);
      result_.sites[block.site].figures[Figure::short_lived_variance] += weight * (weight - 1);
    }
    if (undo != nullptr) *undo = {address, block, is_short_lived, {}};
    if (!block.is_large) return;
    Details details = state.details.extract(address).mapped();
    holdings_.add_untouched(block.site, -std::exchange(details.untouched_bytes, 0));
    if (is_cacheable(details.allocation)) {
      caches_[details.allocation.attributes.device].put(details.allocation.attributes.context, block.size);
    }
    // A block that grows step by step is judged once, at its last size.
    if (undo == nullptr) judge_if_unmeasured(details);
    close(details);
    if (undo != nullptr) (*undo)->details = details;
  }

  void keep(Space space, std::uint64_t address, std::optional<Released>& undo) {
    if (!undo || undo->address != address || !spaces_[space].blocks.add(address, undo->block)) return;
    const double weight = weight_of(undo->block);
    hold(undo->block, weight);
    if (undo->was_short_lived) holdings_.count(undo->block.site, 0, 0, -weight);
    if (undo->details) spaces_[space].details[address] = *undo->details;
    undo.reset();
  }

  void judge_if_unmeasured(const Details& details) {
    const trace::Attributes& attributes = details.allocation.attributes;
    if (attributes.space == HUGEFIRST_HOST && !details.was_measured && (attributes.flags & HUGEFIRST_BLOCK_HUGE) == 0) {
      const auto size = static_cast<double>(details.block.size);
      if (2 * details.untouched_bytes <= size) count_normal_pages(details, size - details.untouched_bytes);
    }
  }

  // Counts what has become known about a large block, once.
  void close(Details& details) {
    const Block& block = details.block;
    const auto size = static_cast<double>(block.size);
    if (details.copied_bytes >= 3 * size)
      result_.sites[block.site].figures[Figure::recopied_bytes] += details.copied_bytes;
    details.allocation.microseconds = std::max(details.allocation.microseconds, scope_.period.from());
    if (scope_.observer != nullptr && is_in_period_) scope_.observer->block(details.allocation, result_.microseconds);
    details.allocation.microseconds = result_.microseconds;
    details.copied_bytes = 0;
  }

  void count_normal_pages(const Details& details, double bytes) {
    const Block& block = details.block;
    const trace::Attributes& attributes = details.allocation.attributes;
    if (block.size < 2 * huge_page_bytes || (attributes.flags & HUGEFIRST_BLOCK_FROM_HOOK) != 0) return;
    const PageRule rule = Policy{attributes.policy}.page_rule();
    if (rule == PageRule::by_density) return;  // It has done what it can.
    const NormalCause cause = (attributes.flags & (HUGEFIRST_BLOCK_HUGE | HUGEFIRST_BLOCK_FELL_BACK)) != 0
                                  ? NormalCause::kernel
                              : rule == PageRule::huge_first ? NormalCause::threshold
                                                             : NormalCause::policy;
    result_.evidence.normal_page_bytes[cause] += bytes;
    result_.sites[block.site].figures[Figure::normal_page_bytes] += bytes;
  }

  void measure(const Event& event) {
    SpaceState& state = spaces_[event.space()];
    const auto details = state.details.find(event.addresses[0]);
    if (details == state.details.end()) return;
    const auto resident = static_cast<double>(event.numbers[1]), huge = static_cast<double>(event.numbers[2]);
    details->second.was_measured = true;
    // Under auto a block may turn huge as it fills.
    trace::Attributes& attributes = details->second.allocation.attributes;
    if (Policy{attributes.policy}.is_auto() && huge > 0 && (attributes.flags & HUGEFIRST_BLOCK_HUGE) == 0) {
      attributes.flags |= HUGEFIRST_BLOCK_HUGE;
      ++result_.sites[details->second.block.site].figures[Figure::huge_allocations];
    }
    result_.measured_bytes += resident;
    result_.measured_huge_bytes += huge;
    // Huge pages would do a sparse block no good.
    if (2 * resident >= static_cast<double>(details->second.block.size) && 2 * huge < resident) {
      count_normal_pages(details->second, resident - huge);
    }
  }

  Details* block_around(Space space, std::uint64_t address) {
    auto& details = spaces_[space].details;
    auto after = details.upper_bound(address);
    if (after == details.begin()) return nullptr;
    --after;
    return address - after->first < after->second.allocation.size() ? &after->second : nullptr;
  }

  void copy(const Event& event) {
    const auto [target, source] = event.addresses;
    const auto is_host = [&](std::uint64_t at) {
      return block_around(Space::host, at) || block_around(Space::pinned, at);
    };
    if (is_host(target) == is_host(source)) return;
    const std::uint64_t address = is_host(target) ? target : source;
    if (block_around(Space::pinned, address) != nullptr) return;
    block_around(Space::host, address)->copied_bytes += static_cast<double>(event.numbers[0]);
  }

  void fail(const Event& event) {
    const std::uint32_t number = site_of(event);
    Refusal refusal = std::exchange(refusal_, {}), gpu;
    // The framework gives its idle blocks back and tries again. It reports by itself if that does not help.
    if (result_.sites[number].holder == Holder::pool) return void(pool_refusal_ = refusal);
    if (refusal.limit == trace::Limit::gpu) gpu = std::exchange(refusal, std::exchange(pool_refusal_, {}));
    ++result_.sites[number].figures[Figure::failures];
    if (event.numbers[2] != HUGEFIRST_ERROR_OUT_OF_MEMORY) return;
    const Space space{event.attributes.space};
    SpaceState& state = spaces_[space];
    // Listing the holders takes a pass over all sites, which a flood of failures must not repeat each time.
    if (++state.shortages > 64 && result_.events - state.event_of_last_shortage < result_.sites.size() / 8) return;
    state.event_of_last_shortage = result_.events;
    OutOfMemory shortage{event, refusal, gpu, 0, {}};
    for (const Site& site : result_.sites) {
      const bool is_elsewhere = space == Space::device && site.device != event.attributes.device;
      if (site.space != space || is_elsewhere || site.figures[Figure::leaked_bytes] <= 0) continue;
      Figures& held = shortage.holders.emplace_back(Site{site.stack, space, site.device, {}, site.holder}).figures;
      shortage.held_bytes += held[Figure::peak_bytes] = site.figures[Figure::leaked_bytes];
      held[Figure::peak_blocks] = site.figures[Figure::leaked_blocks];
    }
    if (state.shortages <= 2) {
      state.last_shortage = result_.out_of_memory.size();
      result_.out_of_memory.emplace_back();
    }
    result_.out_of_memory[state.last_shortage] = std::move(shortage);
  }

  void forget_context(std::uint64_t context) {
    for (const Space space : {Space::device, Space::pinned}) {
      auto& details = spaces_[space].details;
      for (auto entry = details.begin(); entry != details.end();) {
        const auto& [address, block] = *entry++;
        if (block.allocation.attributes.context == context) release(space, std::uint64_t{address});
      }
    }
  }

  void map(const Event& event) {
    const std::uint64_t flags = event.numbers[2];
    const Holder holder = (flags & trace::mapped_file) != 0     ? Holder::file
                          : (flags & trace::mapped_shared) != 0 ? Holder::shared_memory
                                                                : Holder::blocks;
    const std::uint32_t site =
        holdings_.site_of(java_heap_.stack_of(event), mapped_space, -1, holder, replay_.name_of_mapping(flags));
    if (!is_in_checkpoint_) holdings_.count(site, 1, 0, 0);
    mapped_.add(event.addresses[0], event.size(), site, flags);
    if (event.size() > MiB && (flags & (trace::mapped_inaccessible | trace::mapped_file)) == 0)
      is_mapping_newest_ = true;
  }

  void hold_mapped(std::uint32_t site, double bytes, double blocks) {
    if (blocks == 0 && bytes > 0 && !is_in_checkpoint_) holdings_.count(site, 0, bytes, 0);
    const double peak_before = holdings_.peak_bytes(mapped_space);
    holdings_.hold(site, {bytes, blocks}, is_in_checkpoint_ ? Age::recent : Age::unknown);
    if (holdings_.peak_bytes(mapped_space) != peak_before) result_.peak_shared_bytes = mapped_.shared_bytes();
  }

  // The kernel's part of the moment has been set.
  void note_moment(std::uint64_t kernels_peak_bytes) {
    moment_.microseconds = result_.microseconds;
    moment_.mapped_bytes =
        past_.empty() ? mapped_.private_bytes() : std::max(holdings_.bytes(mapped_space) - moment_.shared_bytes, 0.0);
    moment_.live_bytes = holdings_.bytes(Space::host);
    moment_.most_live_bytes = holdings_.most_bytes_ever(Space::host);
    if (moment_.total() > result_.highest_moment.total()) {
      result_.highest_moment = moment_;
      if (!process_.is_late) holdings_.mark_highest_moment();
    }
    result_.most_held_bytes = std::max(result_.most_held_bytes, moment_.anonymous_bytes + moment_.shared_bytes);
    // The kernel's peak is of the whole run, and so of the period only where it is seen to rise.
    const bool has_risen = kernels_peak_bytes > std::exchange(kernels_peak_bytes_, kernels_peak_bytes) &&
                           (!is_in_checkpoint_ || scope_.period.start <= 0);
    result_.peak_resident_bytes =
        std::max({result_.peak_resident_bytes, has_risen ? kernels_peak_bytes : 0, whole(moment_.total())});
    holdings_.set_level(Timeline::resident, moment_.total());
  }

  void take_residency(std::uint64_t start, std::uint64_t size, std::uint64_t bytes) {
    const auto found = spaces_[Space::host].details.find(start);
    if (found == spaces_[Space::host].details.end() || found->second.block.size != size)
      return mapped_.set_resident(start, size, bytes);
    const auto untouched = static_cast<double>(saturating_minus(size, bytes));
    holdings_.add_untouched(found->second.block.site,
                            untouched - std::exchange(found->second.untouched_bytes, untouched));
  }

  void take_resident(const Event& event) {
    const auto bytes = [&](std::size_t i) { return static_cast<double>(event.numbers.at(i)); };
    moment_ = {0, bytes(1), bytes(2), bytes(3), bytes(4), bytes(5), 0, 0, 0, moment_.inherited_bytes};
    note_moment(event.numbers[0]);
  }

  void take_memory(std::uint64_t resident_bytes, std::uint64_t huge_bytes) {
    result_.peak_resident_bytes = std::max(result_.peak_resident_bytes, resident_bytes);
    result_.peak_huge_bytes = std::max(result_.peak_huge_bytes, huge_bytes_ = huge_bytes);
    result_.huge_sample.take(resident_bytes, huge_bytes);
    holdings_.set_level(Timeline::resident, static_cast<double>(resident_bytes));
    holdings_.set_level(Timeline::huge, static_cast<double>(huge_bytes));
  }

  // Of a checkpoint's time, only the highest measurement is known in all its parts.
  void note_rough_moment(double bytes) {
    const double files = std::min(result_.highest_moment.file_bytes, bytes);
    moment_ = {result_.microseconds,
               bytes - files,
               files,
               0,
               0,
               0,
               holdings_.bytes(mapped_space),
               holdings_.bytes(Space::host),
               holdings_.most_bytes_ever(Space::host),
               moment_.inherited_bytes};
    if (is_in_period_ && bytes > rough_moment_.total()) rough_moment_ = moment_;
  }

  // The changes of one instant, with the falls first, so that no peak is invented.
  void apply_levels() {
    std::ranges::stable_sort(levels_, {}, [](const auto& level) { return level.second.bytes; });
    for (const auto& [site, amount] : std::exchange(levels_, {})) {
      holdings_.hold(site, amount, Age::recent);
      past_[site].bytes += amount.bytes;
      past_[site].blocks += amount.blocks;
    }
  }

  void take_from_checkpoint(const Event& event) {
    const auto change = [&](std::size_t i) {
      return static_cast<double>(static_cast<std::int64_t>(trace::unzigzag(event.numbers.at(i))));
    };
    if (!std::exchange(is_in_checkpoint_, event.op != Op::detail)) --result_.events;
    holdings_.follow_sites(event.op != Op::level && event.op != Op::past);
    if (event.op == Op::level) {
      levels_.push_back({site_of(event), {change(1), change(2)}});
    } else if (event.op == Op::past) {
      for (std::size_t i = 0; i < traced_spaces.size(); ++i)
        holdings_.set_level(i, static_cast<double>(event.numbers.at(i) * KiB));
      take_memory(event.numbers[Timeline::resident] * KiB, event.numbers[Timeline::huge] * KiB);
      note_rough_moment(static_cast<double>(event.numbers[Timeline::resident] * KiB));
    } else if (event.op == Op::restore) {
      for (const auto& [site, amount] : std::exchange(past_, {})) {
        holdings_.hold(site, {-amount.bytes, -amount.blocks}, Age::recent);
        holdings_.forget_ages(site);
      }
    } else if (event.op == Op::held) {
      const std::uint64_t born = std::min(event.numbers[2], event.microseconds / 1000) * 1000;
      add_block(event, born, !is_in_period_ || born < scope_.period.from());
    } else {
      result_.dropped_failures = event.numbers[1];
    }
  }

  double unfilled_bytes() const { return holdings_.bytes(Space::host) - parts_of(moment_, 0).front().bytes; }

  // A process is mostly killed while it fills what it got last.
  void infer_last_growth(double peak_bytes) {
    const double growth = peak_bytes - moment_.total(), shared_before = mapped_.shared_bytes();
    const double unfilled = unfilled_bytes(), mapped_before = mapped_.private_bytes();
    mapped_.assume_growth(is_mapping_newest_ ? growth : growth - unfilled);
    moment_.shared_bytes += mapped_.shared_bytes() - shared_before;
    moment_.anonymous_bytes += std::min(growth - (mapped_.shared_bytes() - shared_before),
                                        mapped_.private_bytes() - mapped_before + std::max(unfilled, 0.0));
    result_.is_peak_inferred = growth > peak_bytes / 16;
    note_moment(whole(peak_bytes));
  }

  [[gnu::noinline]] void take_rare(const Event& event) {
    if (scope_.observer != nullptr && is_in_period_ && (event.op == Op::fail || event.op == Op::settle))
      scope_.observer->instant(event);
    if (RegionReader::takes(event.op)) {
      if (const auto region = regions_.take(event)) add_region(*region);
      return;
    }
    switch (event.op) {
      case Op::try_release:
        return release(event.space(), event.addresses[0], &tentative_[{event.thread, event.numbers[0]}]);
      case Op::keep:
        return keep(event.space(), event.addresses[0], tentative_[{event.thread, event.numbers[0]}]);
      case Op::fail:
        return fail(event);
      case Op::measure:
        return measure(event);
      case Op::copy:
        return copy(event);
      case Op::context_gone:
        return forget_context(event.numbers[0]);
      case Op::map:
        return map(event);
      case Op::unmap:
        return mapped_.remove(event.addresses[0], event.numbers[0]);
      case Op::residency:
        return take_residency(event.addresses[0], event.numbers[0], event.numbers[1]);
      case Op::resident:
        return take_resident(event);
      case Op::inherited:
        moment_.inherited_bytes = static_cast<double>(event.numbers[0]);
        return;
      case Op::settle:
        result_.settled_bytes[event.numbers[3]] += static_cast<double>(event.size());
        if (event.numbers[3] < event.numbers[2]) {
          const std::uint32_t site = holdings_.site_of(event.stack(), Space::pinned, -1);
          ++result_.sites[site].figures[Figure::fallbacks];
        }
        return;
      case Op::refusal:
        refusal_ = {static_cast<trace::Limit>(event.numbers[0]), event.numbers[1], event.numbers[2]};
        return;
      case Op::cached:
        return holdings_.gpus().note_cached(static_cast<int>(event.numbers[0]), static_cast<double>(event.numbers[1]));
      case Op::child_ended:
        return result_.child_endings.push_back(
            {event.numbers[0], event.microseconds, static_cast<int>(event.numbers[1] & 0xffffU)});
      case Op::memory:
        return take_memory(event.numbers[0], event.numbers[1]);
      default:
        return take_from_checkpoint(event);
    }
  }

  const Replay& replay_;
  const ProcessIdentity& process_;
  const Scope& scope_;
  Analysis result_;
  Holdings holdings_{result_, scope_, replay_.tree().label("[PyTorch's idle reserve]")};
  PerTracedSpace<SpaceState> spaces_{};
  MappedRanges mapped_{[this](std::uint32_t site, double bytes, double blocks) { hold_mapped(site, bytes, blocks); }};
  PeakProbe probe_{scope_.questions, result_.at_job_peak};
  std::span<const Series::Point> sampled_ = scope_.resident.points;
  RegionReader regions_{replay_};
  JavaHeap java_heap_{replay_.tree()};
  double private_bytes_before_ = 0, shared_bytes_before_ = 0, most_added_bytes_ = 0;
  ResidentMoment moment_, rough_moment_;
  std::uint64_t kernels_peak_bytes_ = 0, huge_bytes_ = 0;
  Refusal refusal_, pool_refusal_;
  bool is_in_period_ = false, is_in_checkpoint_ = false, is_mapping_newest_ = false;
  std::vector<std::pair<std::uint32_t, Holdings::Amount>> levels_;
  std::map<std::uint32_t, Holdings::Amount> past_;  // What a checkpoint's levels have added to each site.
  std::map<int, CacheModel> caches_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::optional<Released>> tentative_;  // By thread and space.
};

}  // namespace

Analysis analyse(Replay& replay, const ProcessIdentity& process, const Scope& scope) {
  Analyser analyser(replay, process, scope);
  const std::uint64_t to = scope.period.to();
  for (const Event* event = nullptr; (event = replay.next()) != nullptr && event->microseconds <= to;)
    analyser.take(*event);
  Analysis analysis = analyser.finish();
  analysis.threads = replay.threads();
  return analysis;
}

}  // namespace hf::cli
