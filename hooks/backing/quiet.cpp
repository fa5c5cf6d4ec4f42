#include "hooks/backing/quiet.hpp"

#include <sched.h>
#include <unistd.h>

#include "hooks/backing/address_map.hpp"
#include "hooks/backing/locks.hpp"

namespace hf::quiet {
namespace {

// The streams on which captures began. Only these can end one.
constinit AddressMap<bool> origins;

std::uintptr_t key_of(CUstream stream) noexcept {
  return stream == CU_STREAM_PER_THREAD ? to_number(&this_thread) : to_number(stream);
}

}  // namespace

Period::Period() noexcept {
  ++reasons;
  for (int round = 0; permits.load() != 0; ++round) round < 100 ? sched_yield() : usleep(100);
}

void capture_began(CUstream stream) noexcept {
  const auto held = hold(Lock::cuda_tables);
  if (origins.find(key_of(stream)) != nullptr) return;
  ++reasons;  // If the stream cannot be recorded, it stays quiet for good.
  origins.put(key_of(stream), true);
}

void capture_ended(CUstream stream) noexcept {
  if (!is_needed()) return;
  const auto held = hold(Lock::cuda_tables);
  if (origins.find(key_of(stream)) == nullptr) return;
  origins.erase(key_of(stream));
  --reasons;
}

}  // namespace hf::quiet
