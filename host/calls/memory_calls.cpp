#include "host/calls/memory_calls.hpp"

#include "host/calls/remap.hpp"
#include "host/density/charges.hpp"
#include "host/pages/page_changes.hpp"
#include "host/pages/settled.hpp"
#include "runtime/page_map.hpp"

namespace hf::host::memory_calls {

using namespace density;

void before(const MemoryCall& call) noexcept {
  page_changes::note(call);
  remap::note(call);
  if (call.purges() || call.unmaps() || call.gives(MADV_PAGEOUT) || call.gives(MADV_COLD))
    settled::end_unasked(call.pages);
  if (call.unmaps()) charges::note_leaving(call.pages, charges::Leaving::unmapped);
  if (call.purges())
    charges::note_leaving(call.pages, call.discards() ? charges::Leaving::discarded : charges::Leaving::lazily_freed);
}

void after(const MemoryCall& call) noexcept {
  page_changes::note_done(call);
  // The background thread may have found the pages dense between our note and the kernel's work.
  if (call.discards()) charges::note_leaving(call.pages.inner(huge_page_bytes), charges::Leaving::discarded);
  if (call.unmaps() || call.purges()) charges::note_left(call.pages, charges::Split::if_gone);
  if (call.kind == MemoryCall::Kind::remap) {
    remap::note_done(call);
    const Span kept = call.pages & Span{call.pages.start, call.pages.start + call.target.size()};
    if (call.target.start != kept.start) charges::note_leaving(call.target, charges::Leaving::unmapped);
    charges::move(kept, call.target.start);
    charges::note_leaving({kept.end, call.pages.end}, charges::Leaving::unmapped);
  }
  // As in glibc's heap this outlasts the block, until the pages are given back.
  if (call.gives(MADV_HUGEPAGE) && page_changes::heap_may_be_huge &&
      page_map::use_of(call.pages.data()) == Granule::Use::medium)
    charges::note_advised(call.pages.inner(huge_page_bytes));
}

}  // namespace hf::host::memory_calls
