#include "gpu/cuda/devices.hpp"

#include <array>
#include <cstring>

#include "core/device_sizes.hpp"
#include "gpu/block_cache.hpp"
#include "os/libc.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/counters.hpp"
#include "runtime/locks.hpp"
#include "trace/refusal.hpp"

namespace hf::device {
namespace {

constinit std::array<Device, max_devices> devices{};

// That of all neighbours. A group adds its name. Returns an errno value, and 0 for none.
int find_ledger(int ordinal, Writer& path) noexcept {
  CUuuid uuid{};
  if (driver.cuDeviceGetUuid_v2(&uuid, ordinal) != CUDA_SUCCESS) return ENODEV;
  if (const int error = ledger::find_folder(path, ledger::IfMissing::create)) return error;
  ledger::remove_unused_files(path.c_str());
  path('/');
  constexpr std::string_view digits = "0123456789abcdef";
  for (const unsigned char byte : uuid.bytes) path(digits[byte / 16], digits[byte % 16]);
  path('-');
  return 0;
}

}  // namespace

Device* Device::get(int ordinal) noexcept {
  if (ordinal < 0 || ordinal >= max_devices) return nullptr;
  Device& device = devices[static_cast<std::size_t>(ordinal)];
  if (device.is_known_.load(std::memory_order_acquire)) return &device;
  std::size_t total = 0;
  if (driver.cuDeviceTotalMem_v2(&total, ordinal) != CUDA_SUCCESS) return nullptr;

  Text<ledger::max_path_bytes> path;
  const bool has_group = !config.device_group.empty();
  int error = has_group ? find_ledger(ordinal, path) : 0;
  {
    const auto held = hold(Lock::cuda_tables);
    if (device.is_known_) return &device;
    device.ordinal_ = ordinal;
    device.total_bytes_ = total;
    device.reserve_bytes_ = config.device_reserve.of(total);
    // Without context IDs, which came with CUDA 12, a reset that we did not see would leave dead blocks in the cache.
    device.cache_bytes_ = driver.cuCtxGetId.address != nullptr ? config.device_cache.of(total) : 0;
    device.budget_.set_limit(config.device_limit.of(total));
    if (has_group && error == 0)
      error = device.share_.join(path(config.device_group).view(), device.budget_.limit_bytes());
    device_blocks.mirror_cached_bytes(ordinal, {device.share_.cached_bytes(), nullptr});
    device.is_known_ = true;
  }
  if (has_group) device.tell_of_group(error);
  return &device;
}

void Device::meet_neighbours() noexcept {
  if (has_met_neighbours_ || !config.is_enabled) return;
  Text<ledger::max_path_bytes> path;
  const int error = find_ledger(ordinal_, path);
  const auto held = hold(Lock::cuda_tables);
  if (has_met_neighbours_) return;
  if (error == 0) neighbours_.join(path.view(), unlimited);
  device_blocks.mirror_cached_bytes(ordinal_, {share_.cached_bytes(), neighbours_.cached_bytes()});
  has_met_neighbours_ = true;
}

void Device::tell_of_group(int error) noexcept {
  static constinit WarnOnce warn_once;
  const Printable name{config.device_group};
  const ledger::Totals all = totals();
  if (error != 0) {
    warn_once("cannot join the group ", name, " in /dev/shm, so HUGEFIRST_DEVICE_LIMIT is this process's own: ",
              error == EUSERS ? "it has 1,023 members already" : libc::error_text(error));
  } else if (all.limit_bytes == unlimited) {
    warn_once("the group ", name, " limits nothing until a member sets HUGEFIRST_DEVICE_LIMIT");
  } else if (all.limit_bytes != all.largest_limit_bytes) {
    warn_once("members of the group ", name, " disagree about HUGEFIRST_DEVICE_LIMIT on GPU ", ordinal_, ", from ",
              Bytes{all.limit_bytes}, " to ", Bytes{all.largest_limit_bytes},
              "; the smallest holds while its member lives");
    // A cache hit is not charged again, and so could pass a lower limit.
    meet_neighbours();
    neighbours().request_room();
  }
}

ledger::Totals Device::totals() const noexcept {
  if (share_) return share_.totals();
  // This first, since an eviction refunds its bytes before they stop being cached.
  const std::size_t cached = device_blocks.cached_bytes(ordinal_);
  return {
      .members = 1, .used_bytes = budget_.used_bytes(), .cached_bytes = cached, .limit_bytes = budget_.limit_bytes()};
}

void Device::leave_groups_in_child() noexcept {
  for (Device& device : devices) {
    if (!device.is_known_) continue;
    device_blocks.mirror_cached_bytes(device.ordinal_, {});
    device.share_.forget_in_child();
    device.neighbours_.forget_in_child();
  }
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
  // Other processes give memory back too, and with an empty cache no thread of ours is watching.
  constexpr std::uint32_t calls_between_looks = 64;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint32_t calls = 0;
  const std::size_t used = budget_.used_bytes(), before = used_at_last_look_.load(std::memory_order_relaxed);
  if (std::max(used, before) - std::min(used, before) > total_bytes_ / 100 ||
      (is_tight_.load(std::memory_order_relaxed) && ++calls % calls_between_looks == 0)) {
    look_at_free_bytes();
  }
}

bool Device::could_fit_without_caches(std::size_t bytes) noexcept {
  if (bytes == 0) return true;
  const std::size_t blocks = device_blocks.contents(ordinal_).blocks;
  const ledger::Totals all = totals();
  if (bytes > total_bytes_ || all.live_bytes() + bytes > all.limit_bytes) return false;
  meet_neighbours();
  // A small block may be all that keeps its page, and the driver takes back what a pool does not use.
  const std::size_t cached = std::max(all.cached_bytes, neighbours() ? neighbours().totals().cached_bytes : 0);
  const std::size_t others_pages = neighbours().others_loose_bytes() != 0 ? 2 * BlockCache::max_packed_bytes : 0;
  const std::size_t loose =
      cached + others_pages + blocks * device_sizes::page + pooled_bytes_.load(std::memory_order_relaxed);
  return loose == 0 || bytes + reserve_bytes_ <= look_at_free_bytes().value_or(total_bytes_) + loose;
}

Device::Refusal Device::charge(std::size_t bytes) noexcept {
  if (!budget_.charge(bytes)) return Refusal::limit;
  if (!share_.charge(bytes)) {
    budget_.refund(bytes);
    return Refusal::limit;
  }
  if (reserve_bytes_ == 0) return Refusal::none;
  // Our own total is checked as well, which holds with no context to ask through, and between racing threads.
  const bool fits = budget_.used_bytes() <= saturating_minus(total_bytes_, reserve_bytes_) &&
                    bytes <= saturating_minus(look_at_free_bytes().value_or(total_bytes_), reserve_bytes_);
  if (!fits) refund(bytes);
  return fits ? Refusal::none : Refusal::reserve;
}

void Device::report(Refusal refusal, std::size_t asked_bytes) noexcept {
  if (refusal == Refusal::none) return;
  static constinit WarnOnce warn_of_limit, warn_of_reserve;
  count(Space::device, Counter::limit_refusals);
  if (refusal == Refusal::limit) {
    const ledger::Totals all = totals();
    trace::refusal::last = {trace::Limit::device, all.limit_bytes, all.used_bytes};
    Text<384> users;
    if (share_)
      users(" by the ", all.members, all.members == 1 ? " process" : " processes", " of the group ",
            Printable{config.device_group});
    if (share_ && all.live_bytes() + asked_bytes <= all.limit_bytes && share_.others_loose_bytes() != 0)
      users("; a member that is stopped, or whose GPU stays busy, has not given up ",
            Bytes{share_.others_loose_bytes()});
    warn_of_limit("HUGEFIRST_DEVICE_LIMIT refused ", Bytes{asked_bytes}, " on GPU ", ordinal_, ": ",
                  Bytes{all.used_bytes}, " of ", Bytes{all.limit_bytes}, " are in use", users.view());
  } else {
    const std::size_t free_bytes = look_at_free_bytes().value_or(total_bytes_);
    trace::refusal::last = {trace::Limit::device_reserve, reserve_bytes_,
                            std::min(free_bytes, saturating_minus(total_bytes_, budget_.used_bytes()))};
    warn_of_reserve("HUGEFIRST_DEVICE_RESERVE refused ", Bytes{asked_bytes}, " on GPU ", ordinal_, ": ",
                    Bytes{budget_.used_bytes()}, " are in use, ", Bytes{free_bytes}, " are free and ",
                    Bytes{reserve_bytes_}, " must stay so");
  }
}

}  // namespace hf::device
