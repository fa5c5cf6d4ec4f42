#include "trace/recorder.hpp"

#include <atomic>

#include "os/machine.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/free_sampler.hpp"
#include "runtime/locks.hpp"
#include "runtime/page_map.hpp"
#include "trace/checkpoint.hpp"
#include "trace/file.hpp"
#include "trace/mapped.hpp"
#include "trace/modules.hpp"
#include "trace/refusal.hpp"
#include "trace/sampler.hpp"
#include "trace/thread_buffer.hpp"
#include "trace/watch.hpp"

namespace hf::trace {
namespace {

constexpr std::size_t min_copy_bytes = 64 * KiB;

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

enum class Time { rough, exact };

template <class Put>
[[gnu::always_inline]] inline void record(Time time, Put put) noexcept {
  alone([&] {
    const ThreadBuffer::Turn turn;
    ThreadBuffer* buffer = ThreadBuffer::own();
    if (buffer != nullptr && (time == Time::exact || buffer->is_late())) [[unlikely]]
      buffer = watch::tick(*buffer);
    if (buffer == nullptr) return;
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
  is_on = watch::start() && checkpoint::start() && ThreadBuffer::start();
  if (is_on) sampler::start();
}

void finish() noexcept {
  if (!is_on || !file::is_this_process()) return;
  page_map::for_each([](const void* start, const Granule& granule) {
    if (granule.use == Granule::Use::block)
      record_measurement(static_cast<const char*>(start) + granule.offset, granule);
  });
  alone([] {
    const ThreadBuffer::Turn turn;
    watch::look_at_exit();
    file::close();
  });
}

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

void note_mapping(Span span, bool is_shared, bool is_accessible) noexcept {
  record(Time::exact, [&](ThreadBuffer& buffer) {
    mapped::add(span, is_shared);
    const std::size_t stack = buffer.put_stack();
    buffer.put(Op::map, stack, span.size(),
               (is_shared ? mapped_shared : 0) | (is_accessible ? 0 : mapped_inaccessible));
    buffer.put_address(span.data());
  });
}

std::optional<bool> note_unmapping(Span span) noexcept {
  std::optional<bool> was_shared;
  record(Time::exact, [&](ThreadBuffer& buffer) {
    if (!(was_shared = mapped::remove(span))) return;
    buffer.put(Op::unmap, span.size());
    buffer.put_address(span.data());
  });
  return was_shared;
}

void note_purge() noexcept {
  record(Time::rough, [](ThreadBuffer&) {});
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
