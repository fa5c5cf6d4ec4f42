#include "runtime/levels.hpp"

#include <algorithm>

#include "os/arch/instructions.hpp"
#include "os/machine.hpp"

namespace hf::levels {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

using Bytes = std::atomic<std::int64_t>;

struct Gpu {
  Bytes live, tensors, idle_reserve, highest;

  // The framework says nothing when it gives its reserve back.
  std::int64_t level() const noexcept { return std::max(live - idle_reserve, tensors.load()); }
};

constinit Bytes allocated = 0, highest_allocated = 0, resident = 0, highest_resident = 0;
constinit std::array<Gpu, max_gpus> gpus{};
constinit std::atomic<std::uint64_t> last_look = 0;
constinit std::atomic<bool> is_looking = false;

void raise(Bytes& highest, std::int64_t bytes) noexcept {
  for (std::int64_t seen = highest.load(relaxed); bytes > seen && !highest.compare_exchange_weak(seen, bytes);) {
  }
}

void measure(std::span<char> buffer) noexcept {
  const machine::Footprint found = os::sandbox::is_confined() ? machine::Footprint{} : machine::footprint(buffer);
  if (found.resident_bytes == 0) return;
  const auto idle = idle_bytes.load();
  raise(highest_resident,
        resident = static_cast<std::int64_t>(found.resident_bytes - found.file_bytes - (idle != nullptr ? idle() : 0)));
}

// CPython cuts its small objects out of mappings of these sizes, and fills one before it takes the next.
std::int64_t arena_bytes(Span span) noexcept {
  return span.size() == 256 * KiB || span.size() == MiB ? static_cast<std::int64_t>(span.size()) : 0;
}

Reading take(std::int64_t now, Bytes& highest) noexcept { return {now, std::max(now, highest.exchange(now))}; }

}  // namespace

// About once in a millisecond, in which a program fills a few mebibytes at most.
void look_before_fall() noexcept {
  static constinit std::array<char, 16 * KiB> buffer{};  // Not on the stack, which may be small.
  if (arch::cycles() - last_look < std::uint64_t{1} << 21U || is_looking.exchange(true)) return;
  measure(buffer);
  last_look = arch::cycles();
  is_looking = false;
}

void note_host_change(std::int64_t bytes) noexcept {
  if (bytes <= -static_cast<std::int64_t>(MiB)) look_before_fall();
  raise(highest_allocated, allocated.fetch_add(bytes, relaxed) + bytes);
}

void after(const MemoryCall& call) noexcept {
  if (call.kind == MemoryCall::Kind::unmap) allocated -= arena_bytes(call.pages);
  if (call.kind == MemoryCall::Kind::map && call.pages.empty()) note_host_change(arena_bytes(call.target));
}

// A framework's new segment counts only once it has said what lies in it. So the highest is taken before each fall.
void note_gpu_change(int device, std::int64_t bytes) noexcept {
  if (static_cast<std::size_t>(device) >= max_gpus) return;
  Gpu& gpu = gpus[static_cast<std::size_t>(device)];
  if (bytes < 0 && is_on.load(relaxed)) raise(gpu.highest, gpu.level());
  gpu.live.fetch_add(bytes, relaxed);
}

void note_tensors(int device, std::size_t allocated_bytes, std::size_t reserved_bytes) noexcept {
  Gpu& gpu = gpus[static_cast<std::size_t>(device)];
  const auto tensors = static_cast<std::int64_t>(allocated_bytes);
  if (is_on.load(relaxed) && tensors < gpu.tensors) raise(gpu.highest, gpu.level());
  gpu.tensors.store(tensors, relaxed);
  gpu.idle_reserve.store(static_cast<std::int64_t>(reserved_bytes) - tensors, relaxed);
}

void read(Readings& readings) noexcept {
  static constinit std::array<char, 16 * KiB> buffer{};
  measure(buffer);
  readings.allocated = take(allocated, highest_allocated);
  readings.resident = take(resident, highest_resident);
  for (std::size_t i = 0; i < max_gpus; ++i) readings.gpus[i] = take(gpus[i].level(), gpus[i].highest);
}

void restart_in_child() noexcept { is_looking = false; }

}  // namespace hf::levels
