// hugefirst_settle and its background form.
#include <hugefirst/hugefirst.h>
#include <pthread.h>

#include <cstdlib>
#include <new>

#include "host/pages/long_blocks.hpp"
#include "host/pages/settled.hpp"
#include "os/memory.hpp"
#include "os/worker_thread.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"
#include "shim/cuda.hpp"
#include "shim/start.hpp"
#include "trace/recorder.hpp"

struct hugefirst_settling {
  std::uintptr_t start;
  std::size_t size;
  hf::Settle action;
  void* context;
  hf::Settle achieved = hf::Settle::pageable;
  std::optional<pthread_t> thread{};
};

using namespace hf;

namespace {

bool is_valid(void* address, std::size_t size, std::uint32_t action) noexcept {
  if (address == nullptr || size == 0 || size > max_block_bytes || action > HUGEFIRST_SETTLE_PIN) return false;
  const std::uintptr_t start = round_down(to_number(address), page_bytes);
  return ensure_started() && os::is_mapped(to_pointer(start), to_number(address) + size - start);
}

// free() does not look at a small block, so it would stay settled. And it shares pages with others.
bool is_small(const void* address) noexcept {
  if (page_map::use_of(address) != Granule::Use::medium) return page_map::is_heap(address);
  return !medium::long_blocks::has(to_number(address));
}

bool is_already(const hugefirst_settling& job) noexcept {
  const auto held = hold(Lock::settled);
  const settled::Range* const range = settled::ranges.find(job.start);
  if (range == nullptr || range->size != job.size || range->is_unasked) return false;
  if (range->pin == settled::Range::Pin::pinned) return job.action == Settle::pin;
  return range->is_locked && job.action == Settle::lock;
}

Settle carry_out(const hugefirst_settling& job) noexcept {
  const os::SavedErrno saved;
  if (cuda::is_pinned_block(job.start, job.size)) return Settle::pin;
  if (is_small(to_pointer(job.start))) return Settle::pageable;
  if (is_already(job)) return job.action;
  cuda::unpin(job.start, job.size);
  // It is still pinned if a capture is under way, which unregistering would invalidate.
  if (!settled::undo(job.start, job.size)) return Settle::pin;
  if (job.action == Settle::pageable) return Settle::pageable;
  if (job.action == Settle::pin) {
    const settled::PinResult result = cuda::pin(job.start, job.size, job.context);
    if (result == settled::PinResult::pinned) {
      count(Space::host, Counter::settled_pinned_bytes, job.size);
      return Settle::pin;
    }
    settled::note_pin_failure(result, job.size);
  }
  return settled::lock(job.start, job.size);
}

Settle settle(const hugefirst_settling& job) noexcept {
  const Settle achieved = carry_out(job);
  trace::note_settling(job.start, job.size, job.action, achieved);
  return achieved;
}

hugefirst_settling job_for(void* address, std::size_t size, std::uint32_t action) noexcept {
  return {to_number(address), size, static_cast<Settle>(action),
          action == HUGEFIRST_SETTLE_PIN ? cuda::current_context() : nullptr};
}

void* run(void* argument) noexcept {
  auto& job = *static_cast<hugefirst_settling*>(argument);
  job.achieved = settle(job);
  return nullptr;
}

}  // namespace

int hugefirst_settle(void* address, size_t size, uint32_t action) {
  return is_valid(address, size, action) ? static_cast<int>(settle(job_for(address, size, action)))
                                         : -HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

int hugefirst_settle_async(void* address, size_t size, uint32_t action, hugefirst_settling** settling) {
  if (settling == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  *settling = nullptr;
  if (!is_valid(address, size, action)) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const ReentrancyGuard guard;
  void* const memory = std::malloc(sizeof(hugefirst_settling));
  if (memory == nullptr) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  auto* const job = *settling = new (memory) hugefirst_settling(job_for(address, size, action));
  job->thread = start_worker_thread(run, job);
  if (!job->thread) run(job);
  return HUGEFIRST_OK;
}

int hugefirst_settle_wait(hugefirst_settling* settling) {
  if (settling == nullptr) return -HUGEFIRST_ERROR_INVALID_ARGUMENT;
  if (settling->thread) pthread_join(*settling->thread, nullptr);
  const Settle achieved = settling->achieved;
  std::free(settling);
  return static_cast<int>(achieved);
}
