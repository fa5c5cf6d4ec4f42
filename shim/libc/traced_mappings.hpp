// What a trace is told of the program's calls on mappings.
#pragma once

#include <linux/magic.h>
#include <sys/statfs.h>

#include "host/mappings/mappings.hpp"
#include "host/mappings/remap.hpp"
#include "os/libc.hpp"
#include "os/mutex.hpp"
#include "trace/recorder.hpp"
#include "trace/resident.hpp"

namespace hf::traced {

// Not our own calls, nor those of a library that we have called with a lock held.
inline bool is_wanted() noexcept { return trace::is_on && !os::is_in_own_call && os::held_mutexes == 0; }

inline bool is_in_memory(int descriptor) noexcept {
  struct statfs system {};
  return trace::resident::may_probe && os::call(SYS_fstatfs, descriptor, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

inline void unmap(Span span) noexcept {
  if (is_wanted() && !span.empty()) trace::note_unmapping(span);
}

inline void advise(int advice) noexcept {
  if (is_wanted() && (advice == MADV_DONTNEED || advice == MADV_REMOVE)) trace::note_purge();
}

inline void move_break(std::uintptr_t old_end, std::uintptr_t new_end) noexcept {
  const std::uintptr_t from = round_up(old_end, page_bytes), to = round_up(new_end, page_bytes);
  if (to < from) unmap({to, from});
  if (to > from && is_wanted()) trace::note_mapping({from, to}, false);
}

// `make` is the call itself. Both return the address, or minus the error.
template <class Make>
long map(const mappings::Map& call, Make make) noexcept {
  if (!is_wanted()) return make();
  const bool replaces = (call.flags & MAP_FIXED) != 0, is_shared = (call.flags & MAP_SHARED) != 0;
  if (replaces) trace::note_purge();
  const long address = make();
  if (address < 0) return address;
  const Span span = mappings::pages_of(to_pointer(static_cast<std::uintptr_t>(address)), call.length);
  if ((call.flags & MAP_ANONYMOUS) != 0 || (is_shared && is_in_memory(call.descriptor))) {
    trace::note_mapping(span, is_shared, call.protection != PROT_NONE);
  } else if (replaces) {
    trace::note_unmapping(span);
  }
  return address;
}

// As with realloc, the memory becomes the caller's.
template <class Make>
long remap(const mappings::Remap& call, Make make) noexcept {
  const Span span = mappings::pages_of(call.address, call.length);
  const auto was_shared = is_wanted() && !span.empty() ? trace::note_unmapping(span) : std::nullopt;
  const long address = make();
  if (!was_shared) return address;
  if (address < 0 || (call.flags & MREMAP_DONTUNMAP) != 0) trace::note_mapping(span, *was_shared);
  if (address >= 0)
    trace::note_mapping(mappings::pages_of(to_pointer(static_cast<std::uintptr_t>(address)), call.new_length),
                        *was_shared);
  return address;
}

}  // namespace hf::traced
