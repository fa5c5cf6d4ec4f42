// Huge pages for a pinned block. They are shared memory, as the driver's own are: a forked child sees the same bytes,
// and private pinned pages would be copied whole at every fork.
#pragma once

#include <cstddef>

#include "core/policy.hpp"

namespace hf::pinned {

struct SharedPages {
  void* start = nullptr;  // Null if huge pages could not be had.
  bool are_all_huge = false;
};

// At least one granule, faulted in. An end that is shorter than one has normal pages. Under Pages::huge_or_normal, so
// has the rest once huge ones become slow to get.
SharedPages map_shared_pages(std::size_t length, Pages pages) noexcept;

}  // namespace hf::pinned
