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

// Whole granules, faulted in. Under Pages::huge_or_normal, the rest is normal pages once huge ones become slow to get.
SharedPages map_shared_pages(std::size_t length, Pages pages) noexcept;

}  // namespace hf::pinned
