#include "gpu/group_share.hpp"

#include <climits>
#include <utility>

#include "os/syscall.hpp"

namespace hf {
namespace {

// For a member that is stopped in the middle of a charge.
constexpr std::chrono::seconds patience(1);

// Up to half a millisecond, and by chance, so that two who collide do not do so again.
void wait_a_moment() noexcept {
  const timespec moment{0, os::monotonic_time().count() % 499 * 1000};
  os::call(SYS_nanosleep, &moment, nullptr);
}

}  // namespace

int GroupShare::join(std::string_view path, std::size_t limit_bytes) noexcept {
  Writer{path_}(path);
  membership_ = ledger::join(path_.data(), limit_bytes);
  return membership_.error;
}

// Each says what it wants before it reads what the others do, so of two that race at least one sees the other.
bool GroupShare::charge(std::size_t bytes) noexcept {
  if (!*this) return true;
  ledger::Slot& slot = *membership_.slot;
  std::optional<std::chrono::nanoseconds> deadline;
  while (true) {
    slot.wanted_bytes += bytes;
    const ledger::Totals all = membership_.ledger->totals();
    const bool fits = all.used_bytes + all.wanted_bytes <= all.limit_bytes;
    if (fits) slot.used_bytes += bytes;
    slot.wanted_bytes -= bytes;
    if (fits) return true;
    if (!deadline) deadline = os::monotonic_time() + patience;
    const ledger::Totals living = totals();
    if (living.used_bytes + bytes > living.limit_bytes || os::monotonic_time() > *deadline) return false;
    wait_a_moment();
  }
}

void GroupShare::refund(std::size_t bytes) const noexcept {
  if (*this) membership_.slot->used_bytes -= bytes;
}

ledger::Totals GroupShare::totals() const noexcept {
  ledger::look(path_.data());
  return membership_.ledger->totals();
}

std::size_t GroupShare::others_loose_bytes() const noexcept {
  std::size_t bytes = 0;
  if (!*this) return bytes;
  for (const ledger::Slot& slot : membership_.ledger->slots())
    bytes += &slot != membership_.slot ? slot.cached_bytes + slot.wanted_bytes : 0;
  return bytes;
}

void GroupShare::request_room() const noexcept {
  if (!*this) return;
  ++membership_.ledger->last_request;
  os::call(SYS_futex, &membership_.ledger->last_request, FUTEX_WAKE, INT_MAX);
  wait_a_moment();
}

bool GroupShare::wait_for_request(std::uint32_t& request, std::chrono::nanoseconds time) const noexcept {
  const timespec limit{time.count() / std::nano::den, time.count() % std::nano::den};
  *this ? os::call(SYS_futex, &membership_.ledger->last_request, FUTEX_WAIT, request, &limit)
        : os::call(SYS_nanosleep, &limit, nullptr);
  const std::uint32_t before = std::exchange(request, last_request());
  return request != before;
}

}  // namespace hf
