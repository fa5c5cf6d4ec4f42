#include "shim/libc/observe.hpp"

#include "host/allocator.hpp"
#include "host/collapse.hpp"
#include "host/density/probe.hpp"
#include "host/helper.hpp"
#include "host/idle.hpp"
#include "host/lock_all.hpp"
#include "host/mappings/fresh.hpp"
#include "host/mappings/mappings.hpp"
#include "host/memory_calls.hpp"
#include "host/nodes.hpp"
#include "host/remap.hpp"
#include "os/machine.hpp"
#include "os/signals.hpp"
#include "runtime/config.hpp"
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
    // Asked first, since a failing MREMAP_FIXED may have unmapped its target. And asked again, since the helper may
    // have given advice in between.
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

// These are about the whole process.
long observe_other(const SystemCall& call, Make make) {
  describe_each(call, host::memory_calls::before);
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

long observe(MemoryCall call, const SystemCall& context, Make make) {
  const os::SavedErrno saved;
  if (!has_started.load(std::memory_order_acquire)) return make(context);

  host::memory_calls::before(call);
  const bool makes_room = has_room_to_make(call), is_traced = trace::is_on && trace::memory_calls::follows(call);
  const bool looks_at_peak = leaving_bytes(call) != 0 && resident_peak::is_due(leaving_bytes(call));
  trace::memory_calls::Ticket ticket = 0;
  Span packed;
  if (makes_room || is_traced || looks_at_peak || mappings::looks_before(call)) {
    const os::NotWaiting not_waiting;
    if (looks_at_peak) resident_peak::look(true);
    if (is_traced) ticket = trace::memory_calls::before(call);
    if (makes_room && idle::make_room_without_waiting()) helper::nudge();
    if (mappings::looks_before(call)) packed = mappings::before(call);
  }

  SystemCall raw = context;
  const bool populates = mappings::populates(call);
  if (populates) raw.arguments[3] &= ~long{MAP_POPULATE};
  const long result = packed.empty() ? carry_out(call, raw, make) : static_cast<long>(packed.start);
  if (result < 0) return result;
  if (context.number == SYS_mmap || context.number == SYS_mremap)
    call.target = Span::of(to_pointer(static_cast<std::uintptr_t>(result)), call.target.size());

  if (packed.empty()) host::memory_calls::after(call);
  if (populates) mappings::populate(call.target);
  const bool is_news = packed.empty() && mappings::looks_after(call);
  const bool has_risen =
      call.kind != Kind::protect && coming_bytes(call) != 0 && resident_peak::is_due(coming_bytes(call));
  if (is_traced || is_news || has_risen) {
    const os::NotWaiting not_waiting;
    if (is_traced) trace::memory_calls::after(call, ticket);
    if (is_news) mappings::after(call);
    if (has_risen) resident_peak::look(false);
  }
  if (mappings::is_on && (coming_bytes(call) != 0 || leaving_bytes(call) != 0))
    mappings::call_helper(coming_bytes(call));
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
    static_cast<void>(helper::MakeWay());
  return observe(*described, call, make);
}

}  // namespace hf
