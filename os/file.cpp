#include "os/file.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <csignal>
#include <cstdlib>
#include <utility>

namespace hf::os {

File::File(const char* path, int flags, mode_t mode) noexcept
    : descriptor_(static_cast<int>(call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY, mode))) {
  if (HUGEFIRST_CHECKS && !may_open_files()) std::abort();
}

File::~File() {
  if (descriptor_ >= 0) call(SYS_close, descriptor_);
}

std::string_view read_file(const char* path, std::span<char> buffer) noexcept {
  return read_rest(File(path, O_RDONLY), buffer);
}

std::string_view read_rest(const File& file, std::span<char> buffer) noexcept {
  std::size_t size = 0;
  // Files in /proc come a page at a time.
  for (long part = 0; file.error() == 0 &&
                      (part = call(SYS_read, file.descriptor(), buffer.data() + size, buffer.size() - size)) > 0;) {
    size += static_cast<std::size_t>(part);
  }
  return {buffer.data(), size};
}

int write_all(int descriptor, std::span<const std::string_view> parts) noexcept {
  sigset_t fatal, before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int error = 0;
  // Not writev, which a seccomp filter is less likely to allow.
  for (std::string_view text : parts) {
    while (!text.empty() && error == 0) {
      const long written = call(SYS_write, descriptor, text.data(), text.size());
      if (written >= 0) text.remove_prefix(static_cast<std::size_t>(written));
      if (written < 0 && written != -EINTR) error = static_cast<int>(-written);
    }
  }
  const timespec no_wait{};
  if (error == EPIPE || error == EFBIG) call(SYS_rt_sigtimedwait, &fatal, nullptr, &no_wait, _NSIG / 8);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

int write_all(int descriptor, std::string_view text) noexcept { return write_all(descriptor, std::span(&text, 1)); }

}  // namespace hf::os
