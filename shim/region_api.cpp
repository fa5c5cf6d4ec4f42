// The C interface to regions.
#include <hugefirst/hugefirst.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "host/background/idle.hpp"
#include "host/malloc/allocator.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/levels.hpp"
#include "runtime/locks.hpp"
#include "shim/deliver.hpp"
#include "shim/late_trace.hpp"
#include "shim/start.hpp"
#include "trace/recorder.hpp"

using namespace hf;

struct hugefirst_region {
  // One level, from the region's start.
  struct Course {
    std::int64_t start, peak, growth;

    void follow(levels::Reading reading) noexcept {
      peak = std::max(peak, reading.highest - start);
      growth = reading.now - start;
    }
  };

  hugefirst_region *next, *previous;
  std::uint64_t serial;
  std::chrono::nanoseconds began;
  Course allocated, resident;
  std::array<Course, levels::max_gpus> gpus;
  std::array<char, HUGEFIRST_MAX_NAME_BYTES + 1> name;
};

namespace {

static_assert(levels::max_gpus == HUGEFIRST_MAX_DEVICES);

// Under Lock::regions.
constinit hugefirst_region* open_regions = nullptr;
constinit std::uint64_t last_serial = 0;
constinit levels::Readings readings{};

void follow_levels() noexcept {
  levels::read(readings);
  for (hugefirst_region* region = open_regions; region != nullptr; region = region->next) {
    region->allocated.follow(readings.allocated);
    region->resident.follow(readings.resident);
    for (std::size_t i = 0; i < levels::max_gpus; ++i) region->gpus[i].follow(readings.gpus[i]);
  }
}

// The pages of blocks may have come or stayed, so they explain a change in resident memory within these bounds. What is
// beyond them is in mappings of the program's own. Heaps grow and shrink in steps, which is no news.
void write_figures(const hugefirst_region& region, hugefirst_region_figures& figures) noexcept {
  constexpr std::int64_t step_bytes = 4 * MiB;
  const auto &blocks = region.allocated, &pages = region.resident;
  const std::int64_t rest = pages.growth - std::clamp(pages.growth, std::min(blocks.growth, 0L), blocks.peak);
  const std::int64_t growth = blocks.growth + (std::abs(rest) > step_bytes ? rest : 0);
  const std::int64_t peak = pages.peak > blocks.peak + blocks.peak / 16 + step_bytes ? pages.peak : blocks.peak;
  figures.host = {static_cast<std::uint64_t>(std::max(peak, growth)), growth};
  for (std::size_t i = 0; i < levels::max_gpus; ++i)
    figures.devices[i] = {static_cast<std::uint64_t>(region.gpus[i].peak), region.gpus[i].growth};
}

// Returns whether malloc's path has changed.
bool open(hugefirst_region& region) noexcept {
  const auto held = hold(Lock::regions);
  const bool has_changed = host::count_small_blocks(true);
  if (!host::is_off) levels::idle_bytes = idle::held_bytes;
  flush_thread_counters();
  levels::is_on = true;
  follow_levels();
  region.serial = ++last_serial;
  region.allocated.start = readings.allocated.now;
  region.resident.start = readings.resident.now;
  for (std::size_t i = 0; i < levels::max_gpus; ++i) region.gpus[i].start = readings.gpus[i].now;
  region.next = std::exchange(open_regions, &region);
  if (region.next != nullptr) region.next->previous = &region;
  return has_changed;
}

bool close(hugefirst_region& region) noexcept {
  const auto held = hold(Lock::regions);
  (region.previous != nullptr ? region.previous->next : open_regions) = region.next;
  if (region.next != nullptr) region.next->previous = region.previous;
  levels::is_on = open_regions != nullptr;
  return host::count_small_blocks(open_regions != nullptr);
}

void read(const hugefirst_region& region, hugefirst_region_figures& figures) noexcept {
  flush_thread_counters();
  const auto held = hold(Lock::regions);
  follow_levels();
  write_figures(region, figures);
}

}  // namespace

int hugefirst_region_begin(const char* name, hugefirst_region** region) {
  if (region != nullptr) *region = nullptr;
  if (!ensure_started() || !config.is_enabled) return errno = EPERM, HUGEFIRST_ERROR_SYSTEM;
  if (region == nullptr || name == nullptr || name[0] == '\0' || std::strlen(name) > HUGEFIRST_MAX_NAME_BYTES)
    return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const os::SavedErrno saved;
  {
    const ReentrancyGuard guard;
    *region = static_cast<hugefirst_region*>(std::calloc(1, sizeof **region));
    if (*region == nullptr) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
    // This may allocate, the first time.
    flush_thread_counters();
  }
  Writer{(*region)->name}(name);
  if (open(**region)) late_trace::reopen_fast_path();
  trace::note_region_begin((*region)->serial, name);
  (*region)->began = os::monotonic_time();
  return HUGEFIRST_OK;
}

int hugefirst_region_read(const hugefirst_region* region, hugefirst_region_figures* figures, size_t figures_size) {
  if (region == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const os::SavedErrno saved;
  hugefirst_region_figures found{};
  read(*region, found);
  return deliver(HUGEFIRST_OK, found, figures, figures_size);
}

int hugefirst_region_end(hugefirst_region* region, hugefirst_region_figures* figures, size_t figures_size) {
  if (region == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const os::SavedErrno saved;
  hugefirst_region_figures found{};
  read(*region, found);
  if (close(*region)) late_trace::reopen_fast_path();
  for (int device = 0; const auto& [peak_bytes, growth_bytes] : found.devices) {
    if (peak_bytes != 0 || growth_bytes != 0)
      trace::note_region_on_gpu(region->serial, device, {peak_bytes, growth_bytes});
    ++device;
  }
  trace::note_region_end(region->serial, region->name.data(),
                         static_cast<std::uint64_t>((os::monotonic_time() - region->began).count() / 1000),
                         {found.host.peak_bytes, found.host.growth_bytes});
  std::free(region);
  return figures == nullptr ? HUGEFIRST_OK : deliver(HUGEFIRST_OK, found, figures, figures_size);
}
