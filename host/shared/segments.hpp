// The program's calls on shared memory: anonymous, on tmpfs, or of System V. They follow the rules of
// shim/libc/observe.hpp.
#pragma once

#include "core/policy.hpp"
#include "host/density/table.hpp"

namespace hf::shared {

// Whether a call may be about enough shared memory for a huge page. It takes no system call.
inline bool may_map(const MemoryCall& call) noexcept {
  return call.kind == MemoryCall::Kind::map && (call.flags & (MAP_SHARED | MAP_HUGETLB | MAP_LOCKED)) == MAP_SHARED &&
         call.target.size() >= huge_page_bytes && (call.protection & PROT_EXEC) == 0;
}

struct Plan {
  bool is_followed = false;
  bool is_brief = false;       // It is like the last, which was unmapped at once, and gets only an address.
  bool has_room = false;       // In its file system, for more than the program will need.
  bool is_filled = false;      // With huge pages, at once.
  bool populates = false;      // The call is made without MAP_POPULATE, since the huge pages have to come first.
  std::uintptr_t address = 0;  // To suggest to the kernel, which maps a huge page only where the offset agrees.
  std::uint64_t inode = 0;
};

// Before a call that may_map. `rule` is the page rule for it.
Plan plan(const MemoryCall& call, PageRule rule) noexcept;

// After it has succeeded, in this order. The second needs signals blocked.
void make_huge(const MemoryCall& call, const Plan& plan) noexcept;
void follow(const MemoryCall& call, const Plan& plan) noexcept;

// Whether this unmaps a mapping that was brief, of which no table knows.
bool ends_brief_mapping(const MemoryCall& call) noexcept;

// With an Access, before pages are unmapped or moved.
void note_leaving(Span span, density::Timing timing) noexcept;

// Before a hole is punched, which no guess may fill again. With signals blocked.
void before_hole(Span pages) noexcept;
void before_hole(int descriptor) noexcept;

// fallocate would give normal pages, which would then have to be copied.
void before_allocation(int descriptor, std::uint64_t offset, std::uint64_t length) noexcept;

}  // namespace hf::shared
