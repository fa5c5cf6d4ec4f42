#include "os/ledger.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "os/descriptors.hpp"
#include "os/file.hpp"

namespace hf::ledger {
namespace {

constexpr const char* shared_folder = "/dev/shm";

// `visit` runs with our own descriptors too.
template <class Visit>
void for_each_name(const char* folder, Visit visit) noexcept {
  os::with_own_descriptors([&] { os::for_each_name(os::File(folder, O_RDONLY | O_DIRECTORY), visit); });
}

bool is_private_folder(const char* path) noexcept {
  struct stat status {};
  return os::call(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == os::call(SYS_geteuid) && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

// A byte stands for each slot.
bool lock(const os::File& file, short type, std::size_t first_slot, std::size_t count = 1) noexcept {
  flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(first_slot);
  range.l_len = static_cast<off_t>(count);
  return os::call(SYS_fcntl, file.descriptor(), F_OFD_SETLK, &range) == 0;
}

struct stat status_of(const os::File& file) noexcept {
  struct stat status {};
  os::call(SYS_fstat, file.descriptor(), &status);
  return status;
}

Ledger* map(const os::File& file) noexcept {
  if (static_cast<std::size_t>(status_of(file).st_size) < sizeof(Ledger)) return nullptr;
  const long address = os::call(SYS_mmap, 0, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  return address < 0 ? nullptr : static_cast<Ledger*>(to_pointer(static_cast<std::uintptr_t>(address)));
}

// The pid last, so that the work is done again if this process is killed in the middle of it.
void vacate(Slot& slot) noexcept {
  slot.limit_bytes = slot.used_bytes = slot.cached_bytes = slot.wanted_bytes = 0;
  slot.pid = 0;
}

Membership try_to_join(const char* path, std::size_t limit_bytes) noexcept {
  const os::File file(path, O_RDWR | O_CREAT | O_NOFOLLOW, S_IRUSR | S_IWUSR);
  if (file.error() != 0) return {.error = file.error()};
  // A full file system would otherwise show as a SIGBUS.
  if (const long result = os::call(SYS_fallocate, file.descriptor(), 0, 0, sizeof(Ledger)))
    return {.error = static_cast<int>(-result)};
  std::uint32_t number = 0;
  while (number < Ledger::max_members && !lock(file, F_WRLCK, number)) ++number;
  if (number == Ledger::max_members || status_of(file).st_nlink == 0) return {.error = EUSERS};
  Ledger* const ledger = map(file);
  if (ledger == nullptr) return {.error = ENOMEM};
  os::call(SYS_madvise, ledger, sizeof(Ledger), MADV_DONTFORK);

  for (std::uint32_t used = 0; used <= number && !ledger->slots_used.compare_exchange_weak(used, number + 1);) {
  }
  Slot& slot = ledger->all_slots[number];
  vacate(slot);
  slot.pid = static_cast<std::uint64_t>(os::call(SYS_getpid));
  if (limit_bytes == unlimited) limit_bytes = look(path).value_or(Totals{}).limit_bytes;
  slot.limit_bytes = limit_bytes == unlimited ? 0 : std::max<std::size_t>(limit_bytes, 1);
  return {ledger, &slot};
}

}  // namespace

// Bytes are used before they stop being wanted, and refunded before they stop being cached. Hence this order.
Totals Ledger::totals() noexcept {
  Totals sum;
  for (const Slot& slot : slots()) {
    sum.wanted_bytes += slot.wanted_bytes;
    sum.cached_bytes += slot.cached_bytes;
    sum.used_bytes += slot.used_bytes;
    sum.members += slot.pid != 0 ? 1 : 0;
    const std::size_t limit = slot.limit_bytes;
    if (limit != 0) sum.limit_bytes = std::min(sum.limit_bytes, limit);
    sum.largest_limit_bytes = std::max(sum.largest_limit_bytes, limit);
  }
  return sum;
}

// Anyone can take a name in the shared folder. So ours is the lowest that we own, or else the lowest that is free.
int find_folder(Writer& path, IfMissing if_missing) noexcept {
  const os::SavedErrno saved;
  const Text<32> stem("hugefirst-", geteuid(), '.');
  const auto name = [&](std::uint64_t number) { return path.cut(0)(shared_folder, '/', stem.view(), number).c_str(); };
  std::uint64_t lowest = UINT64_MAX;
  for_each_name(shared_folder, [&](std::string_view entry) {
    const auto number = entry.starts_with(stem.view()) ? parse_number(after(entry, stem.view().size())) : std::nullopt;
    if (number && *number < lowest && is_private_folder(name(*number))) lowest = *number;
  });
  if (lowest == UINT64_MAX && if_missing == IfMissing::fail) return ENOENT;
  for (std::uint64_t number = lowest == UINT64_MAX ? 0 : lowest;; ++number) {
    if (mkdir(name(number), S_IRWXU) == 0) return 0;
    if (errno != EEXIST) return errno;
    if (is_private_folder(path.c_str())) return 0;
  }
}

void remove_unused_files(const char* folder) noexcept {
  const os::SavedErrno saved;
  for_each_name(folder, [&](std::string_view name) {
    const Text<2 * max_path_bytes> path(folder, '/', name);
    const os::File file(path.c_str(), O_RDWR | O_NOFOLLOW);
    if (file.error() == 0 && lock(file, F_WRLCK, 0, Ledger::max_members) && status_of(file).st_nlink != 0)
      os::remove_file(path.c_str());
  });
}

// It looks full for a moment while another process removes it.
Membership join(const char* path, std::size_t limit_bytes) noexcept {
  const timespec moment{0, 1'000'000};
  for (int tries = 1;; ++tries) {
    const Membership membership = os::with_own_descriptors([&] { return try_to_join(path, limit_bytes); });
    if (membership.error != EUSERS || tries == 200) return membership;
    os::call(SYS_nanosleep, &moment, nullptr);
  }
}

std::optional<Totals> look(const char* path) noexcept {
  if (!os::may_open_files()) return os::with_own_descriptors([&] { return look(path); });
  const os::File file(path, O_RDWR | O_NOFOLLOW);
  Ledger* const ledger = file.error() == 0 ? map(file) : nullptr;
  if (ledger == nullptr) return std::nullopt;
  const std::span<Slot> slots = ledger->slots();
  for (std::size_t number = 0; number < slots.size(); ++number) {
    // A shared lock, or one who looks would seem a member to another.
    if (slots[number].pid != 0 && lock(file, F_RDLCK, number)) vacate(slots[number]);
  }
  const Totals totals = ledger->totals();
  // By hand, since a child that has been forked meanwhile has the file open too.
  lock(file, F_UNLCK, 0, Ledger::max_members);
  os::call(SYS_munmap, ledger, sizeof(Ledger));
  return totals;
}

}  // namespace hf::ledger
