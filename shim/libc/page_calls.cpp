// Calls that change pages. They are passed on as they are, and noted so that a freed block's pages can be restored.
#include "shim/libc/page_calls.hpp"

#include <hugefirst/types.h>
#include <sys/mman.h>

#include "host/allocator.hpp"
#include "host/auto/fills.hpp"
#include "host/mappings/mappings.hpp"
#include "host/medium/granules.hpp"
#include "host/page_changes.hpp"
#include "host/settled.hpp"
#include "os/loader.hpp"
#include "os/machine.hpp"
#include "os/memory.hpp"
#include "runtime/resident_peak.hpp"
#include "shim/cuda.hpp"
#include "shim/libc/pass_on.hpp"
#include "shim/libc/traced_mappings.hpp"

namespace hf {
namespace {

using page_changes::Kind;

constinit loader::Next<decltype(mprotect)> next_mprotect("mprotect");
constinit loader::Next<decltype(pkey_mprotect)> next_pkey_mprotect("pkey_mprotect");
constinit loader::Next<decltype(mlock)> next_mlock("mlock");
constinit loader::Next<decltype(mlock2)> next_mlock2("mlock2");
constinit loader::Next<decltype(mlockall)> next_mlockall("mlockall");
constinit loader::Next<decltype(munlock)> next_munlock("munlock");

// The part at the start that is the medium heap's.
Span medium_part(Span span) noexcept {
  std::uintptr_t end = span.start;
  while (end < span.end && page_map::use_of(to_pointer(end)) == Granule::Use::medium)
    end = round_down(end, huge_page_bytes) + huge_page_bytes;
  return {span.start, std::min(end, std::max(span.start, span.end))};
}

// Locked pages would refuse, and a pinned block's registration would keep the old pages, so that later copies went to
// memory that the program no longer sees.
void unsettle(Span span) noexcept {
  if (!settled::is_used.load(std::memory_order_relaxed) || page_map::is_heap(span.data()) ||
      !settled::is_unasked(span.start, span.size())) {
    return;
  }
  cuda::keep_pageable(span.start, span.size());
  settled::undo(span.start, span.size());
}

// What comes next in discarded pages may be sparse, whatever was there before.
void forget_density(Span span) noexcept {
  if (const Span part = medium_part(span); !part.empty()) return medium::granules::make_normal(part);
  if (span.size() < huge_page_bytes / 8 || span.size() > max_block_bytes) return;
  const Span block = page_map::block_around(span.start);
  if (block.empty() || page_map::at(block.data()).backing != Backing::mixed) return;
  fills::forget(block.data());
  const Span granules = block & span.outer(huge_page_bytes);
  os::advise(granules.data(), granules.size(), MADV_NOHUGEPAGE);
}

void note_advice(Span span, int advice) noexcept {
  if (advice == MADV_DONTNEED || advice == MADV_FREE) {
    unsettle(span);
    return forget_density(span);
  }
  const Span part = medium_part(span);
  if (part.empty() || (advice != MADV_HUGEPAGE && advice != MADV_NOHUGEPAGE)) {
    if (!os::is_passing_advice(advice)) page_changes::note(span, Kind::other);
  } else if (advice == MADV_HUGEPAGE) {
    // As in glibc's heap this outlasts the block, until the pages are given back.
    medium::granules::note_huge(part.outer(huge_page_bytes));
  }
}

}  // namespace

void find_page_calls() noexcept {
  [](auto&... functions) { (functions.get(), ...); }(next_mprotect, next_pkey_mprotect, next_mlock, next_mlock2,
                                                     next_mlockall, next_munlock);
}

}  // namespace hf

using namespace hf;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int madvise(void* address, std::size_t length, int advice) noexcept {
  if (advice == MADV_DONTNEED && !os::is_in_own_call) resident_peak::note_change(static_cast<std::int64_t>(0 - length));
  traced::advise(advice);
  note_advice(Span::of(address, length), advice);
  if (mappings::follows_call()) mappings::note_advice(mappings::pages_of(address, length), advice);
  const int result = [&] {
    const os::OwnCall own;
    return os::libc_madvise(address, length, advice);
  }();
  if (result == 0 && mappings::follows_call()) mappings::note_advised(mappings::pages_of(address, length), advice);
  return result;
}

int mprotect(void* address, std::size_t length, int protection) noexcept {
  page_changes::note(Span::of(address, length), Kind::protection);
  const int result = pass_on(next_mprotect, SYS_mprotect, address, length, protection);
  if (result == 0 && protection == (PROT_READ | PROT_WRITE))
    page_changes::note_undone(Span::of(address, length), Kind::protection);
  if (result == 0 && mappings::follows_call())
    mappings::note_protection(mappings::pages_of(address, length), protection);
  return result;
}

int pkey_mprotect(void* address, std::size_t length, int protection, int key) noexcept {
  page_changes::note(Span::of(address, length), Kind::other);
  const int result = pass_on(next_pkey_mprotect, SYS_pkey_mprotect, address, length, protection, key);
  if (result == 0 && mappings::follows_call())
    mappings::note_protection(mappings::pages_of(address, length), protection);
  return result;
}

int mlock(const void* address, std::size_t length) noexcept {
  page_changes::note(Span::of(address, length), Kind::lock);
  return pass_on(next_mlock, SYS_mlock, address, length);
}

int mlock2(const void* address, std::size_t length, unsigned flags) noexcept {
  page_changes::note(Span::of(address, length), Kind::lock);
  return pass_on(next_mlock2, SYS_mlock2, address, length, flags);
}

int munlock(const void* address, std::size_t length) noexcept {
  const int result = pass_on(next_munlock, SYS_munlock, address, length);
  if (result == 0) page_changes::note_undone(Span::of(address, length), Kind::lock);
  return result;
}

int mlockall(int flags) noexcept {
  machine::note_all_locked();
  if (!host::is_off) host::adapt_to_tight_memory();
  return pass_on(next_mlockall, SYS_mlockall, flags);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
