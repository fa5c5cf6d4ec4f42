#include "host/pages/huge_share.hpp"

#include "host/common/nodes.hpp"
#include "host/pages/long_blocks.hpp"
#include "os/machine.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"

namespace hf::huge_share {
namespace {

constinit std::atomic<bool> unavailable = false;
constinit FreeSampler freed_blocks(4096);

machine::Residency measure(const void* start, std::size_t length) noexcept {
  nodes::measure(Space::host, Span::of(start, length));
  const auto residency = machine::measure(start, length);
  if (!residency) unavailable = true;
  if (!residency) return {};
  count(Space::host, Counter::measured_bytes, residency->resident_bytes);
  count(Space::host, Counter::measured_huge_bytes, residency->huge_bytes);
  return *residency;
}

void measure_block(const void* block, const Granule& granule) noexcept {
  const machine::Residency residency = measure(block, granule.size);
  // huge_first faults nothing in, so a kernel that had run out of huge pages shows only now.
  const bool fell_back = granule.backing == Backing::thp && !granule.is_proved && residency.resident_bytes != 0 &&
                         residency.huge_bytes == 0;
  // In a forked child, the block may be one that the parent counted.
  if (fell_back && counters[Space::host][Counter::huge_allocations] != 0) {
    --counters[Space::host][Counter::huge_allocations];
    count(Space::host, Counter::fallbacks);
  }
}

}  // namespace

void measure_freed_block(Span block) noexcept {
  if (freed_blocks.chooses_next()) measure(block.data(), block.size());
}

void measure_freed_block(const void* block, const Granule& granule) noexcept {
  if (freed_blocks.chooses_next()) measure_block(block, granule);
}

void measure_live_memory() noexcept {
  page_map::for_each([](const void* start, const Granule& granule) {
    if (granule.use == Granule::Use::block) measure_block(start, granule);
    for (std::size_t half = 0; granule.use == Granule::Use::medium && half < huge_page_bytes; half += MiB) {
      const Span block = medium::long_blocks::starting_near(to_number(start) + half);
      if (!block.empty()) measure(block.data(), block.size());
    }
    if (granule.use == Granule::Use::huge_extent &&
        (granule.committed_pages != 0 || granule.backing == Backing::hugetlb))
      measure(start, huge_page_bytes);
  });
}

bool is_unavailable() noexcept { return unavailable; }

}  // namespace hf::huge_share
