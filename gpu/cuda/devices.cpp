#include "gpu/cuda/devices.hpp"

#include <array>

#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"

namespace hf::device {
namespace {

constinit std::array<Device, max_devices> devices{};

}  // namespace

Device* Device::get(int ordinal) noexcept {
  if (ordinal < 0 || ordinal >= max_devices) return nullptr;
  Device& device = devices[static_cast<std::size_t>(ordinal)];
  if (device.is_known_.load(std::memory_order_acquire)) return &device;
  std::size_t total = 0;
  if (driver.cuDeviceTotalMem_v2(&total, ordinal) != CUDA_SUCCESS) return nullptr;

  const auto held = hold(Lock::cuda_tables);
  if (!device.is_known_) {
    device.ordinal_ = ordinal;
    device.total_bytes_ = total;
    device.reserve_bytes_ = config.device_reserve.of(total);
    // Without context IDs, which came with CUDA 12, a reset that we did not see would leave dead blocks in the cache.
    device.cache_bytes_ = driver.cuCtxGetId.address != nullptr ? config.device_cache.of(total) : 0;
    device.budget_.set_limit(config.device_limit.of(total));
    device.is_known_ = true;
  }
  return &device;
}

std::optional<std::size_t> Device::look_at_free_bytes() noexcept {
  Context context = contexts::current();
  if (context.device != ordinal_) {
    contexts::List all;
    contexts::list_all(all);
    all.for_each([&](const Context& other) { context = other.device == ordinal_ ? other : context; });
  }
  if (context.device != ordinal_) return std::nullopt;
  const UsingContext use(context.handle);
  std::size_t free = 0, total = 0;
  if (use.result() != CUDA_SUCCESS || driver.cuMemGetInfo_v2(&free, &total) != CUDA_SUCCESS) return std::nullopt;
  note_free_bytes(free);
  return free;
}

void Device::keep_up_with_free_bytes() noexcept {
  // Other processes fill the device too.
  constexpr std::uint32_t frees_between_looks = 4096;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint32_t frees = 0;
  const std::size_t used = budget_.used_bytes(), before = used_at_last_look_.load(std::memory_order_relaxed);
  if (std::max(used, before) - std::min(used, before) > total_bytes_ / 100 || ++frees % frees_between_looks == 0)
    look_at_free_bytes();
}

Device::Refusal Device::charge(std::size_t bytes) noexcept {
  if (!budget_.charge(bytes)) return Refusal::limit;
  if (reserve_bytes_ == 0) return Refusal::none;
  // Our own total is checked as well, which holds with no context to ask through, and between racing threads.
  const bool fits = budget_.used_bytes() <= saturating_minus(total_bytes_, reserve_bytes_) &&
                    bytes <= saturating_minus(look_at_free_bytes().value_or(total_bytes_), reserve_bytes_);
  if (!fits) budget_.refund(bytes);
  return fits ? Refusal::none : Refusal::reserve;
}

void Device::report(Refusal refusal, std::size_t asked_bytes) noexcept {
  if (refusal == Refusal::none) return;
  static constinit WarnOnce warn_of_limit, warn_of_reserve;
  count(Space::device, Counter::limit_refusals);
  if (refusal == Refusal::limit) {
    warn_of_limit("HUGEFIRST_DEVICE_LIMIT refused ", Bytes{asked_bytes}, " on GPU ", ordinal_, ": ",
                  Bytes{budget_.used_bytes()}, " of ", Bytes{budget_.limit_bytes()}, " are in use");
  } else {
    warn_of_reserve("HUGEFIRST_DEVICE_RESERVE refused ", Bytes{asked_bytes}, " on GPU ", ordinal_, ": ",
                    Bytes{budget_.used_bytes()}, " are in use, ", Bytes{look_at_free_bytes().value_or(total_bytes_)},
                    " are free and ", Bytes{reserve_bytes_}, " must stay so");
  }
}

}  // namespace hf::device
