#include "shim/libc/observe.hpp"

#include <linux/falloc.h>
#include "hooks/rules.hpp"
#include "host/background/idle.hpp"
#include "host/background/thread.hpp"
#include "host/calls/collapse.hpp"
#include "host/calls/lock_all.hpp"
#include "host/calls/mappings.hpp"
#include "host/calls/memory_calls.hpp"
#include "host/calls/remap.hpp"
#include "host/common/nodes.hpp"
#include "host/density/probe.hpp"
#include "host/malloc/allocator.hpp"
#include "host/mappings/fresh.hpp"
#include "host/shared/segments.hpp"
#include "os/machine.hpp"
#include "os/signals.hpp"
#include "runtime/config.hpp"
#include "runtime/levels.hpp"
#include "runtime/resident_peak.hpp"
#include "shim/libc/describe.hpp"
#include "trace/memory_calls.hpp"
#include "trace/recorder.hpp"

namespace hf {
namespace {

using Kind = MemoryCall::Kind;

long pass_on(const SystemCall& call, Make make) {
  const os::PassingCall passing(os::PassingCall::Whose::programs, call.number, call.word(0));
  return make(call);
}

// The kernel's answer, as it would be without our advice.
long carry_out(const MemoryCall& call, SystemCall raw, Make make) {
  if (raw.number == SYS_mbind) nodes::adapt_binding(call.pages, raw.arguments[2], raw.arguments[5]);
  if (call.kind == Kind::remap) {
    // Asked first, since a failing MREMAP_FIXED may have unmapped its target. And asked again, since the background
    // thread may have given advice in between.
    if (const auto moved = remap::in_pieces(call)) return *moved;
    const long result = pass_on(raw, make);
    return result == -EFAULT ? remap::in_pieces(call).value_or(result) : result;
  }
  const long result = pass_on(raw, make);
  return result == -EINVAL && call.gives(os::advice_collapse) ? collapse::past_our_advice(call.pages) : result;
}

// Each returns the bytes that the process may lose or gain.
std::size_t leaving_bytes(const MemoryCall& call) noexcept {
  return call.kind == Kind::unmap || call.discards() ? call.pages.size() : 0;
}

std::size_t coming_bytes(const MemoryCall& call) noexcept {
  if (call.kind == Kind::remap) return saturating_minus(call.target.size(), call.pages.size());
  const Span pages = call.kind == Kind::map ? call.target : call.kind == Kind::protect ? call.pages : Span{};
  return (call.protection & PROT_WRITE) != 0 ? pages.size() : 0;
}

// Idle memory makes way for the program's own, so that it adds little to a peak.
bool has_room_to_make(const MemoryCall& call) noexcept {
  return call.kind == Kind::map && (call.flags & MAP_ANONYMOUS) != 0 && coming_bytes(call) != 0 && !host::is_off &&
         idle::has_room_to_make(std::min(coming_bytes(call), max_block_bytes));
}

PageRule rule_for_shared(std::size_t size) noexcept {
  const auto policy = mappings::is_on ? rules::policy_for_shared(size) : std::nullopt;
  if (policy) return policy->is_off() ? PageRule::normal_only : policy->page_rule();
  return mappings::is_on && mappings::follows_private ? PageRule::by_density : PageRule::normal_only;
}

// shmat takes an address as an order, and mmap as a suggestion.
long map_shared(const MemoryCall& call, SystemCall raw, Make make, const shared::Plan& plan) {
  if (plan.populates) raw.arguments[3] &= ~long{MAP_POPULATE};
  SystemCall placed = raw;
  if (plan.address != 0) placed.arguments[raw.number == SYS_shmat ? 1 : 0] = static_cast<long>(plan.address);
  const long result = carry_out(call, placed, make);
  return result < 0 && plan.address != 0 ? carry_out(call, raw, make) : result;
}

// These are about the whole process.
long observe_other(const SystemCall& call, Make make) {
  describe_each(call, host::memory_calls::before);
  if (call.number == SYS_fallocate) before_fallocate(call.integer(0), call.integer(1), call.word(2), call.word(3));
  if (opens_userfaultfd(call)) mappings::fresh::stop_packing();
  if (call.number != SYS_mlockall) return make(call);
  if (!host::is_off) {
    // It would count against the limit on locked memory.
    const os::NotWaiting not_waiting;
    idle::purge_all_without_waiting();
  }
  long result = make(call);
  if (result == -ENOMEM) result = lock_all::without_our_tables(call.integer(0));
  if (result == 0) machine::note_all_locked();
  return result;
}

}  // namespace

void before_fallocate(int descriptor, int mode, std::uint64_t offset, std::uint64_t length) noexcept {
  if (!has_started.load(std::memory_order_acquire) || !mappings::is_on) return;
  const os::SavedErrno saved;
  const bool allocates = (mode & ~FALLOC_FL_KEEP_SIZE) == 0 && length >= huge_page_bytes;
  if (!allocates && (mode & FALLOC_FL_PUNCH_HOLE) == 0) return;
  const os::NotWaiting not_waiting;
  if (!allocates) return shared::before_hole(descriptor);
  if (rule_for_shared(length) != PageRule::normal_only) shared::before_allocation(descriptor, offset, length);
}

long observe(MemoryCall call, const SystemCall& context, Make make) {
  const os::SavedErrno saved;
  if (!has_started.load(std::memory_order_acquire)) return make(context);

  host::memory_calls::before(call);
  const bool makes_room = has_room_to_make(call), is_traced = trace::is_on && trace::memory_calls::follows(call);
  const bool looks_at_peak = leaving_bytes(call) != 0 && resident_peak::is_due(leaving_bytes(call));
  trace::memory_calls::Ticket ticket = 0;
  Span packed;
  const bool is_unknown = shared::ends_brief_mapping(call), looks_before = !is_unknown && mappings::looks_before(call);
  const bool punches = mappings::is_on && call.gives(MADV_REMOVE);
  const bool is_in_region = levels::is_on.load(std::memory_order_relaxed), falls = leaving_bytes(call) != 0;
  if (makes_room || is_traced || looks_at_peak || looks_before || punches || (is_in_region && falls)) {
    const os::NotWaiting not_waiting;
    if (is_in_region && falls) levels::look_before_fall();
    if (looks_at_peak) resident_peak::look(true);
    if (is_traced) ticket = trace::memory_calls::before(call);
    if (makes_room && idle::make_room_without_waiting()) background::nudge();
    if (looks_before) packed = mappings::before(call);
    if (punches) shared::before_hole(call.pages);
  }

  SystemCall raw = context;
  const bool populates = mappings::populates(call);
  if (populates) raw.arguments[3] &= ~long{MAP_POPULATE};
  const shared::Plan plan =
      shared::may_map(call) ? shared::plan(call, rule_for_shared(call.target.size())) : shared::Plan{};
  const bool is_shared = plan.is_followed || plan.is_brief;
  const long result = is_shared        ? map_shared(call, raw, make, plan)
                      : packed.empty() ? carry_out(call, raw, make)
                                       : static_cast<long>(packed.start);
  if (result < 0) return result;
  if (context.number == SYS_mmap || context.number == SYS_mremap || context.number == SYS_shmat)
    call.target = Span::of(to_pointer(static_cast<std::uintptr_t>(result)), call.target.size());

  if (is_in_region) levels::after(call);
  if (context.number == SYS_shmat) note_attached(call.target);
  if (packed.empty()) host::memory_calls::after(call);
  if (populates) mappings::populate(call.target);
  if (is_shared) shared::make_huge(call, plan);
  const bool is_news = packed.empty() && !plan.is_brief && mappings::looks_after(call);
  const bool has_risen =
      call.kind != Kind::protect && coming_bytes(call) != 0 && resident_peak::is_due(coming_bytes(call));
  if (is_traced || is_news || has_risen) {
    const os::NotWaiting not_waiting;
    if (is_traced) trace::memory_calls::after(call, ticket);
    if (is_news) mappings::after(call);
    if (plan.is_followed) shared::follow(call, plan);
    if (has_risen) resident_peak::look(false);
  }
  if (plan.is_followed) mappings::call_background_for_shared(call.target.size());
  if (mappings::is_on && !is_shared && !is_unknown && (coming_bytes(call) != 0 || leaving_bytes(call) != 0))
    mappings::call_background(coming_bytes(call));
  return result;
}

long observe(const SystemCall& call, Make make) {
  const os::SavedErrno saved;
  if (!has_started.load(std::memory_order_acquire) ||
      os::PassingCall::whose(call.number, call.word(0)) == os::PassingCall::Whose::ours) {
    return make(call);
  }
  const std::optional<MemoryCall> described = describe(call);
  if (!described) return observe_other(call, make);
  if (registers_for_faults(call) && !density::probe::program_serves_faults.exchange(true))
    static_cast<void>(background::MakeWay());
  return observe(*described, call, make);
}

}  // namespace hf
