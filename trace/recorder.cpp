#include "trace/recorder.hpp"

#include <atomic>

#include "os/machine.hpp"
#include "os/own_threads.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"
#include "runtime/page_map.hpp"
#include "trace/event.hpp"
#include "trace/file.hpp"
#include "trace/large_blocks.hpp"
#include "trace/memory_calls.hpp"
#include "trace/modules.hpp"
#include "trace/refusal.hpp"
#include "trace/sampler.hpp"
#include "trace/thread_buffer.hpp"

namespace hf::trace {
namespace {

constexpr std::size_t min_copy_bytes = 64 * KiB;

template <class Put>
[[gnu::always_inline]] inline void record(Time time, Put put) noexcept {
  if (!is_on) return;
  alone([&] { put_event(time, put); });
  memory_calls::write_queued();
}

void record_at(Time time, Op op, Space space, const void* block) noexcept {
  record(time, [&](ThreadBuffer& buffer) {
    buffer.order(block);
    buffer.put(op, space);
    buffer.put_address(block);
  });
}

void record_measurement(const void* block, const Granule& granule) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    const auto pages = machine::measure(block, granule.usable_bytes());
    if (!pages) return;
    buffer.order(block);
    buffer.put(Op::measure, Space::host, pages->resident_bytes, pages->huge_bytes);
    buffer.put_address(block);
  });
}

[[gnu::noinline]] Time measure_if_large(const void* block, Op op) noexcept {
  static constinit FreeSampler freed_blocks(1024);
  const Granule* const granule = page_map::find_block(block);
  if (granule == nullptr) return Time::rough;
  if (op == Op::release && freed_blocks.chooses_next()) record_measurement(block, *granule);
  return Time::exact;
}

bool record_release(Op op, Space space, const void* block) noexcept {
  if (block == nullptr || (space == Space::host && !sampler::unmark(block))) return false;
  const Time time = space != Space::host                              ? Time::exact
                    : to_number(block) % huge_page_bytes < page_bytes ? measure_if_large(block, op)
                                                                      : Time::rough;
  record_at(time, op, space, block);
  large_blocks::remove(block);
  return true;
}

}  // namespace

void note_allocation(Attributes attributes, std::size_t size, const void* block) noexcept {
  refusal::last = {};
  const bool is_host = attributes.space == HUGEFIRST_HOST;
  if (!is_on || block == nullptr || (is_host && !sampler::mark(block))) return;
  if (is_host && size < sampler::limit_bytes) attributes.flags |= sampled;
  record(is_host && size <= max_small_bytes ? Time::rough : Time::exact, [&](ThreadBuffer& buffer) {
    const std::size_t stack = buffer.put_stack();
    buffer.put_attributes(attributes);
    buffer.order(block);
    buffer.put(Op::allocate, stack, size);
    buffer.put_address(block);
  });
  if (is_host && size >= large_blocks::min_bytes) large_blocks::add(block, size);
}

void note_failure(const Attributes& attributes, std::size_t size, int status) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    const std::size_t stack = buffer.put_stack();
    buffer.put_attributes(attributes);
    if (const Refusal by = refusal::take(attributes.space, size); by.limit != Limit::none)
      buffer.put(Op::refusal, by.limit, by.limit_bytes, by.used_bytes);
    buffer.put(Op::fail, stack, size, status);
  });
}

void note_release(Space space, const void* block) noexcept {
  if (is_on) record_release(Op::release, space, block);
}

const void* TentativeRelease::begin(Space space, const void* block) noexcept {
  return record_release(Op::try_release, space, block) ? block : nullptr;
}

void TentativeRelease::keep() noexcept {
  if (space_ != Space::host || sampler::mark(block_)) record_at(Time::rough, Op::keep, space_, block_);
}

void note_tensor(const void* pool, int device, std::size_t size, const void* block) noexcept {
  const void* const name = static_cast<const char*>(block) + 1;
  record(Time::rough, [&](ThreadBuffer& buffer) {
    modules::note_tensor_pool(pool);
    const std::size_t stack = buffer.put_stack();
    buffer.put_attributes({HUGEFIRST_DEVICE, tensor_call, device});
    buffer.order(name);
    buffer.put(Op::allocate, stack, size);
    buffer.put_address(name);
  });
}

void note_tensor_release(const void* block) noexcept {
  record_at(Time::rough, Op::release, Space::device, static_cast<const char*>(block) + 1);
}

void note_tensor_failure(const void* pool, int device, std::size_t size, GpuMemory memory) noexcept {
  record(Time::exact, [&](ThreadBuffer&) { modules::note_tensor_pool(pool); });
  refusal::last = {Limit::gpu, memory.total_bytes, memory.free_bytes};
  note_failure({HUGEFIRST_DEVICE, tensor_call, device}, size, HUGEFIRST_ERROR_OUT_OF_MEMORY);
}

void note_cached(int device, std::size_t bytes) noexcept {
  record(Time::rough, [&](ThreadBuffer& buffer) { buffer.put(Op::cached, device, bytes); });
}

void note_settling(std::uintptr_t start, std::size_t size, Settle asked, Settle achieved) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    const std::size_t stack = buffer.put_stack();
    buffer.put(Op::settle, stack, size, asked, achieved);
    buffer.put_address(to_pointer(start));
  });
}

void note_copy(std::uintptr_t target, std::uintptr_t source, std::size_t size) noexcept {
  if (size < min_copy_bytes) return;
  record(Time::exact, [&](ThreadBuffer& buffer) {
    buffer.put(Op::copy, size);
    buffer.put_address(to_pointer(target));
    buffer.put_address(to_pointer(source));
  });
}

// Programs wait in signal handlers.
void note_child_ended(int pid, int wait_status) noexcept {
  if (os::held_mutexes != 0) return;
  record(Time::exact,
         [&](ThreadBuffer& buffer) { buffer.put(Op::child_ended, pid, static_cast<unsigned>(wait_status)); });
}

void hand_file_to(unsigned user) noexcept {
  if (!is_on || os::held_mutexes != 0 || os::own_threads::is_vfork_child() || user == os::call(SYS_geteuid)) return;
  const os::SavedErrno saved;
  // A forked child may have no file yet.
  record(Time::exact, [&](ThreadBuffer&) { file::hand_to(user); });
}

void note_region_begin(std::uint64_t serial, std::string_view name) noexcept {
  record(Time::exact,
         [&](ThreadBuffer& buffer) { buffer.put(Op::region_begin, serial, modules::number_of_code("", name)); });
}

void note_region_on_gpu(std::uint64_t serial, int device, RegionChange change) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    buffer.put(Op::region_gpu, serial, device, change.peak_bytes,
               zigzag(static_cast<std::uint64_t>(change.growth_bytes)));
  });
}

void note_region_end(std::uint64_t serial, std::string_view name, std::uint64_t microseconds,
                     RegionChange change) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    buffer.put(Op::region_end, serial, modules::number_of_code("", name), microseconds, change.peak_bytes,
               zigzag(static_cast<std::uint64_t>(change.growth_bytes)));
  });
}

void note_live_blocks() noexcept {
  page_map::for_each([](const void* start, const Granule& granule) {
    if (granule.use == Granule::Use::block)
      record_measurement(static_cast<const char*>(start) + granule.offset, granule);
  });
}

// A forked child may have no file yet.
void write_path(Writer& path) noexcept {
  record(Time::exact, [&](ThreadBuffer&) { file::write_path(path); });
}

void note_context_gone(std::uint64_t context) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) { buffer.put(Op::context_gone, context); });
}

void note_loader_at_work() noexcept {
  if (is_on) alone(modules::note_loader_at_work);
}

}  // namespace hf::trace
