// The events of a trace. An allocation is recorded after it is made and a release before, while the address is ours.
#pragma once

#include <hugefirst/hook.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/settle.hpp"
#include "core/space.hpp"
#include "core/span.hpp"
#include "core/text.hpp"
#include "core/trace_format.hpp"
#include "trace/settings.hpp"

namespace hf::trace {

// These do nothing unless a trace is on.
void note_allocation(Attributes attributes, std::size_t size, const void* block) noexcept;
void note_failure(const Attributes& attributes, std::size_t size, int status) noexcept;

// Does nothing for a host block that was not sampled.
void note_release(Space space, const void* block) noexcept;

// A release that may fail, or a realloc that may leave the old block standing.
class TentativeRelease {
 public:
  TentativeRelease(Space space, const void* block) noexcept
      : space_(space), block_(is_on ? begin(space, block) : nullptr) {}

  void undo() noexcept {
    if (block_ != nullptr) keep();
  }

 private:
  static const void* begin(Space space, const void* block) noexcept;
  void keep() noexcept;

  Space space_;
  const void* block_;
};

// `pool` is any address in the framework's allocator.
struct GpuMemory {
  std::size_t total_bytes, free_bytes;
};
void note_tensor(const void* pool, int device, std::size_t size, const void* block) noexcept;
void note_tensor_release(const void* block) noexcept;
void note_tensor_failure(const void* pool, int device, std::size_t size, GpuMemory memory) noexcept;

// Before a device allocation is recorded.
void note_cached(int device, std::size_t bytes) noexcept;

void note_settling(std::uintptr_t start, std::size_t size, Settle asked, Settle achieved) noexcept;
void note_copy(std::uintptr_t target, std::uintptr_t source, std::size_t size) noexcept;
void note_child_ended(int pid, int wait_status) noexcept;

// Before the process becomes another user, who has to be able to go on writing its trace.
void hand_file_to(unsigned user) noexcept;

struct RegionChange {
  std::uint64_t peak_bytes;
  std::int64_t growth_bytes;
};
void note_region_begin(std::uint64_t serial, std::string_view name) noexcept;
void note_region_on_gpu(std::uint64_t serial, int device, RegionChange change) noexcept;
void note_region_end(std::uint64_t serial, std::string_view name, std::uint64_t microseconds,
                     RegionChange change) noexcept;

// Measures the large blocks that are still live.
void note_live_blocks() noexcept;

// Of the trace file, if there is one.
void write_path(Writer& path) noexcept;

void note_context_gone(std::uint64_t context) noexcept;

// The loader callocs a module's record before it maps the module, perhaps where an unloaded one stood.
void note_loader_at_work() noexcept;

}  // namespace hf::trace
