#include "trace/recorder.hpp"

#include <atomic>

#include "os/machine.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"
#include "runtime/locks.hpp"
#include "runtime/page_map.hpp"
#include "trace/file.hpp"
#include "trace/modules.hpp"
#include "trace/sampler.hpp"
#include "trace/thread_buffer.hpp"

namespace hf::trace {
namespace {

constexpr std::size_t min_copy_bytes = 64 * KiB;

// No thread of ours watches the process, so the events that come by take turns at it. Times are in microseconds.
struct Watch {
  std::atomic<std::uint64_t> next_glance;
  std::uint64_t last_look, look_cost;
  std::size_t resident_bytes;
};

constinit Watch* watch = nullptr;

// A signal handler may allocate, or exit, in the middle of an event.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_recording = false;

template <class Work>
[[gnu::always_inline]] inline void alone(Work work) noexcept {
  if (!is_on || is_recording) return;
  // An event may compress and write a buffer, which no other thread should have to wait for.
  HF_ASSERT(locks::holds_none_from(first_inner_lock));
  is_recording = true;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  work();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  is_recording = false;
}

void put_memory(ThreadBuffer& buffer) noexcept {
  if (const auto memory = machine::measure_process())
    buffer.put(Op::memory, memory->resident_bytes, memory->huge_bytes);
}

// A look has the kernel walk the page tables. That gets 2% of the time while the process's size changes, and else less.
[[gnu::noinline]] void tick(ThreadBuffer& buffer) noexcept {
  constexpr std::uint64_t glance_gap = 10'000;
  const std::uint64_t now = buffer.tick();
  std::uint64_t due = watch->next_glance.load(std::memory_order_relaxed);
  if (now < std::max(due, glance_gap) || !watch->next_glance.compare_exchange_strong(due, UINT64_MAX)) return;
  const std::size_t resident = machine::resident_bytes(), before = watch->resident_bytes;
  const bool has_changed = std::max(resident, before) - std::min(resident, before) > before / 16;
  if (now - watch->last_look >= watch->look_cost * (has_changed ? 50 : 1000)) {
    put_memory(buffer);
    modules::look_for_unloads();
    watch->look_cost = buffer.tick() - now;
    watch->last_look = now;
    watch->resident_bytes = resident;
  }
  watch->next_glance = now + glance_gap;
}

enum class Time { rough, exact };

template <class Put>
[[gnu::always_inline]] inline void record(Time time, Put put) noexcept {
  alone([&] {
    ThreadBuffer* const buffer = ThreadBuffer::own();
    if (buffer == nullptr) return;
    if (time == Time::exact || buffer->is_late()) [[unlikely]]
      tick(*buffer);
    put(*buffer);
    buffer->commit();
  });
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
  return true;
}

}  // namespace

void start() noexcept {
  if (config.trace_folder.empty() || !file::start() || !modules::start()) return;
  watch = static_cast<Watch*>(file::map_for_this_process(sizeof(Watch)));
  is_on = watch != nullptr && ThreadBuffer::start();
  if (is_on) sampler::start();
}

void finish() noexcept {
  if (!is_on || !file::is_this_process()) return;
  page_map::for_each([](const void* start, const Granule& granule) {
    if (granule.use == Granule::Use::block)
      record_measurement(static_cast<const char*>(start) + granule.offset, granule);
  });
  record(Time::exact, put_memory);
  alone([] {
    modules::look_for_unloads();
    file::close();
  });
}

void note_allocation(Attributes attributes, std::size_t size, const void* block) noexcept {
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
}

void note_failure(const Attributes& attributes, std::size_t size, int status) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    const std::size_t stack = buffer.put_stack();
    buffer.put_attributes(attributes);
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

void note_context_gone(std::uint64_t context) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) { buffer.put(Op::context_gone, context); });
}

void note_loader_at_work() noexcept { alone(modules::look_for_unloads); }

}  // namespace hf::trace
