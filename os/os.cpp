#include "os/os.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>

#include <csignal>
#include <utility>

#include "core/size.hpp"

namespace hf::os {
namespace {

template <class Call>
int error_of(Call succeeded) noexcept {
  const SavedErrno saved;
  return succeeded() ? 0 : errno;
}

}  // namespace

File::File(const char* path, int flags, mode_t mode) noexcept
    : descriptor_(static_cast<int>(call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY, mode))) {
  // The lowest free number may be a closed standard stream, or the one that another thread is about to count on.
  constexpr long out_of_the_way = 48;
  if (descriptor_ < 0 || descriptor_ >= out_of_the_way || __libc_single_threaded != 0) return;
  const long moved = call(SYS_fcntl, descriptor_, F_DUPFD_CLOEXEC, out_of_the_way);
  if (moved >= 0) call(SYS_close, std::exchange(descriptor_, static_cast<int>(moved)));
}

File::~File() {
  if (descriptor_ >= 0) call(SYS_close, descriptor_);
}

std::string_view read_file(const char* path, std::span<char> buffer) noexcept {
  const File file(path, O_RDONLY);
  std::size_t size = 0;
  // Files in /proc come a page at a time.
  for (long part = 0; file.error() == 0 &&
                      (part = call(SYS_read, file.descriptor(), buffer.data() + size, buffer.size() - size)) > 0;) {
    size += static_cast<std::size_t>(part);
  }
  return {buffer.data(), size};
}

int write_all(int descriptor, std::string_view text) noexcept {
  sigset_t fatal, before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int error = 0;
  while (!text.empty() && error == 0) {
    const long written = call(SYS_write, descriptor, text.data(), text.size());
    if (written >= 0) text.remove_prefix(static_cast<std::size_t>(written));
    if (written < 0 && written != -EINTR) error = static_cast<int>(-written);
  }
  const timespec no_wait{};
  if (error == EPIPE || error == EFBIG) call(SYS_rt_sigtimedwait, &fatal, nullptr, &no_wait, _NSIG / 8);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

std::chrono::nanoseconds monotonic_time() noexcept {
  timespec now{};
  call(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

void* map(std::size_t length, int protection, int extra_flags) noexcept {
  const long flags = MAP_PRIVATE | MAP_ANONYMOUS | extra_flags;
  const long address = call(SYS_mmap, nullptr, length, long{protection}, flags, -1L, 0L);
  return address < 0 ? nullptr : to_pointer(static_cast<std::uintptr_t>(address));
}

void* map_aligned(std::size_t length, std::size_t alignment, int protection, int extra_flags) noexcept {
  // Often aligned already: below an aligned neighbour, and for whole huge pages since Linux 6.7.
  void* const exact = map(length, protection, extra_flags);
  if (exact == nullptr || is_aligned(exact, alignment)) return exact;
  call(SYS_munmap, exact, length);

  const std::uintptr_t wide = to_number(map(length + alignment, protection, extra_flags));
  if (wide == 0) return nullptr;
  // The highest fit, which lets it merge with the mapping above.
  const std::uintptr_t start = round_down(wide + alignment, alignment);
  call(SYS_munmap, wide, start - wide);
  if (start != wide + alignment) call(SYS_munmap, start + length, wide + alignment - start);
  return to_pointer(start);
}

void* map_table(std::size_t length) noexcept {
  void* const table = map(length, PROT_READ | PROT_WRITE, MAP_NORESERVE);
  if (table != nullptr) call(SYS_madvise, table, length, MADV_NOHUGEPAGE);
  return table;
}

// On anonymous memory msync does nothing but look.
bool is_mapped(void* address, std::size_t length) noexcept {
  return call(SYS_msync, address, length, MS_ASYNC) != -ENOMEM;
}

// Comparing a futex's word reads it, and with nobody to wake or move does nothing else. Every sandbox allows the call.
bool is_readable(std::uintptr_t address) noexcept {
  const std::uintptr_t word = round_down(address, 4);
  const long result = call(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0L, 0L, word, 0L);
  return result >= 0 || result == -EAGAIN;
}

bool has_locked_pages(void* address, std::size_t length) noexcept {
  return call(SYS_msync, address, length, MS_ASYNC | MS_INVALIDATE) == -EBUSY;
}

int unmap(void* address, std::size_t length) noexcept {
  return error_of([&] { return munmap(address, length) == 0; });
}

int advise(void* address, std::size_t length, int advice) noexcept {
  const bool drops_pages = advice == MADV_DONTNEED || advice == MADV_FREE;
  if (!drops_pages) return static_cast<int>(-call(SYS_madvise, address, length, advice));
  return error_of([&] { return madvise(address, length, advice) == 0; });
}

int protect(void* address, std::size_t length, int protection) noexcept {
  return static_cast<int>(-call(SYS_mprotect, address, length, long{protection}));
}

int resize_in_place(void* address, std::size_t length, std::size_t new_length) noexcept {
  return error_of([&] { return mremap(address, length, new_length, 0) != MAP_FAILED; });
}

int move_pages(void* address, std::size_t length, void* target, std::size_t new_length) noexcept {
  return error_of([&] { return mremap(address, length, new_length, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target; });
}

}  // namespace hf::os
