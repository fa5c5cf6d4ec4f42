#include "gpu/cuda/device_sync.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"
#include "runtime/thread_state.hpp"

namespace hf::device_sync {
namespace {

struct alignas(64) Counts {
  std::atomic<int> guards, captures, endings;
  std::atomic<int> frees;  // Guards that a capture does not mind.
};

// The first is for any_device.
constinit std::array<Counts, max_devices + 1> table{};
constinit std::atomic<int> all_endings = 0;

// The streams on which captures began. Only these can end one.
constinit AddressMap<Context> origins;

Counts& counts_of(int device) noexcept { return table[static_cast<std::size_t>(device) + 1]; }

void change(int device, Reason reason, int step) noexcept {
  reasons += step;
  (reason == Reason::capture ? counts_of(device).captures : counts_of(device).endings) += step;
  if (reason == Reason::ending) all_endings += step;
}

bool is_allowed(int device, Need need) noexcept {
  if (!is_forbidden()) return true;
  if (need == Need::routine) return false;
  if (device == any_device) return need == Need::for_memory && all_endings == 0;
  const bool is_capturing = counts_of(device).captures + counts_of(any_device).captures != 0;
  return counts_of(device).endings == 0 && (need == Need::for_memory || !is_capturing);
}

bool has_guards(int device, Reason reason) noexcept {
  const auto has_any = [&](const Counts& counts) {
    return counts.guards != 0 || (reason == Reason::ending && counts.frees != 0);
  };
  if (device != any_device) return has_any(counts_of(device)) || has_any(counts_of(any_device));
  return std::ranges::any_of(table, has_any);
}

std::atomic<int>& count_for(int device, Need need) noexcept {
  const bool only_frees = device != any_device && (need == Need::for_memory || need == Need::whenever_possible);
  return only_frees ? counts_of(device).frees : counts_of(device).guards;
}

std::uintptr_t key_of(CUstream stream) noexcept {
  return stream == CU_STREAM_PER_THREAD ? to_number(&this_thread) : to_number(stream);
}

}  // namespace

SyncGuard::SyncGuard(int device, Need need) noexcept : count_(count_for(device, need)) {
  while (true) {
    ++count_;
    is_granted_ = is_allowed(device, need == Need::whenever_possible ? Need::for_memory : need);
    if (!is_granted_) --count_;
    if (is_granted_ || need != Need::whenever_possible) break;
    usleep(100);
  }
  // A capture in global mode, under way or about to begin on another device, forbids our calls on a thread that is not
  // relaxed.
  if (is_granted_ && (need != Need::routine || contexts::spans_devices.load(std::memory_order_relaxed))) {
    is_relaxed_ = driver.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
  }
}

SyncGuard::~SyncGuard() {
  if (is_relaxed_) driver.cuThreadExchangeStreamCaptureMode(&mode_);
  if (is_granted_) --count_;
}

NoSyncScope::NoSyncScope(int device, Reason reason) noexcept : device_(device), reason_(reason) {
  change(device, reason, 1);
  for (int round = 0; has_guards(device, reason); ++round) round < 100 ? sched_yield() : usleep(100);
}

NoSyncScope::~NoSyncScope() { change(device_, reason_, -1); }

void capture_began(CUstream stream, const Context& context) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (origins.find(key_of(stream)) != nullptr) return;
  change(context.device, Reason::capture, 1);  // If the stream cannot be recorded, waits stay forbidden.
  origins.put(key_of(stream), context);
}

void capture_ended(CUstream stream) noexcept {
  if (!is_forbidden()) return;
  const auto held = hold(Lock::cuda_tables);
  const Context* const context = origins.find(key_of(stream));
  if (context == nullptr) return;
  change(context->device, Reason::capture, -1);
  origins.erase(key_of(stream));
}

void forget_context(const Context& context) noexcept {
  const auto held = hold(Lock::cuda_tables);
  origins.erase_if([&](const auto& entry) {
    if (entry.second.id == context.id) change(context.device, Reason::capture, -1);
    return entry.second.id == context.id;
  });
}

}  // namespace hf::device_sync
