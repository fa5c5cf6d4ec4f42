#include "runtime/page_map.hpp"

#include <set>

#include "test/harness/catch.hpp"

using namespace hf;

namespace {

// The map never looks at the memory, so these need not be mapped.
char* far_address(std::size_t leaf) {
  return static_cast<char*>(to_pointer((1000 + leaf) * page_map::leaf_span_bytes));
}

}  // namespace

TEST_CASE("the page map knows nothing of other addresses") {
  for (const std::uintptr_t address :
       {std::uintptr_t{0}, to_number(far_address(0)), page_map::address_limit, UINTPTR_MAX}) {
    CHECK(page_map::use_of(to_pointer(address)) == Granule::Use::none);
    CHECK(page_map::find_block(to_pointer(address)) == nullptr);
  }
  CHECK(page_map::find_or_add(to_pointer(page_map::address_limit)) == nullptr);
}

TEST_CASE("a marked range ends exactly, also across two leaves") {
  char* const start = far_address(2) - 2 * MiB;
  REQUIRE(page_map::mark(start, 6 * MiB, Granule::Use::heap, Backing::thp));
  CHECK((page_map::is_heap(start) && page_map::is_heap(start + 6 * MiB - 1)));
  CHECK((!page_map::is_heap(start - 1) && !page_map::is_heap(start + 6 * MiB)));
  CHECK(page_map::at(start + 3 * MiB).backing == Backing::thp);
  std::set<void*> visited;
  page_map::for_each([&](void* address, const Granule& granule) {
    if (granule.use == Granule::Use::heap && granule.backing == Backing::thp) visited.insert(address);
  });
  CHECK(visited == std::set<void*>{start, start + 2 * MiB, start + 4 * MiB});
}

TEST_CASE("a block is found only by the pointer that was handed out") {
  char* const start = far_address(4);
  Granule& granule = *page_map::find_or_add(start);
  granule.offset = 128;
  granule.size = 3 * MiB;
  CHECK(page_map::find_block(start + 128) == nullptr);
  granule.use = Granule::Use::block;
  CHECK(page_map::find_block(start + 128) == &granule);
  CHECK(granule.usable_bytes() == 3 * MiB - 128);
  for (const std::size_t other : {0UL, 64UL, 2 * MiB + 128}) CHECK(page_map::find_block(start + other) == nullptr);
  CHECK(!page_map::is_heap(start));
}
