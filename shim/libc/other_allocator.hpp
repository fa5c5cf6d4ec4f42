// Where malloc has to stay another allocator's.
#pragma once

namespace hf {

enum class OtherAllocator {
  none,
  sanitizer,
  // A program that is linked with jemalloc, tcmalloc or mimalloc may give the blocks of mallocx and the like to free(),
  // or malloc's to them.
  called_by_name,
};

// Fixed at start-up.
inline constinit OtherAllocator other_allocator = OtherAllocator::none;

// Naming a host policy overrules the second.
OtherAllocator find_other_allocator(bool has_host_policy) noexcept;

}  // namespace hf
