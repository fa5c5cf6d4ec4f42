#include "host/memory_calls.hpp"

#include "host/auto/density.hpp"
#include "host/medium/granules.hpp"
#include "host/page_changes.hpp"
#include "host/remap.hpp"
#include "host/settled.hpp"
#include "runtime/page_map.hpp"

namespace hf::host::memory_calls {
namespace {

// The part at the start that is the medium heap's.
Span medium_part(Span span) noexcept {
  std::uintptr_t end = span.start;
  while (end < span.end && page_map::use_of(to_pointer(end)) == Granule::Use::medium)
    end = round_down(end, huge_page_bytes) + huge_page_bytes;
  return span & Span{span.start, end};
}

// What comes next in purged pages may be sparse, whatever was there before.
void forget_density(Span span) noexcept {
  if (const Span part = medium_part(span); !part.empty()) return medium::granules::make_normal(part);
  if (span.size() < huge_page_bytes / 8) return;
  const Span block = page_map::block_around(span.start);
  if (block.empty() || page_map::at(block.data()).backing != Backing::mixed) return;
  page_map::at(block.data()).was_purged = true;
  const Span granules = block & span.outer(huge_page_bytes);
  os::advise(granules.data(), granules.size(), MADV_NOHUGEPAGE);
}

}  // namespace

void before(const MemoryCall& call) noexcept {
  page_changes::note(call);
  remap::note(call);
  if (call.purges() || call.unmaps() || call.gives(MADV_PAGEOUT) || call.gives(MADV_COLD))
    settled::end_unasked(call.pages);
  if (call.purges()) forget_density(call.pages);
}

void after(const MemoryCall& call) noexcept {
  page_changes::note_done(call);
  if (call.kind == MemoryCall::Kind::remap) remap::note_done(call);
  // As in glibc's heap this outlasts the block, until the pages are given back.
  if (call.gives(MADV_HUGEPAGE) && page_changes::heap_may_be_huge)
    medium::granules::note_huge(medium_part(call.pages).outer(huge_page_bytes));
}

}  // namespace hf::host::memory_calls
