#include "shim/summary_stream.hpp"

#include <sys/resource.h>

#include <climits>

#include "host/malloc/allocator.hpp"
#include "os/file.hpp"
#include "os/standard_error.hpp"
#include "runtime/config.hpp"
#include "runtime/thread_state.hpp"
#include "shim/libc/next.hpp"

extern "C" [[gnu::visibility("hidden")]] void* __dso_handle;

namespace hf::summary_stream {
namespace {

constinit int copy = -1;
constinit bool may_reopen = false;
constinit std::array<char, PATH_MAX> first_path{};

// GNU programs close the stream in a handler of exit, and that runs the thread's destructors first.
void copy_as_exit_begins(void* /*unused*/) noexcept {
  rlimit limit{};
  os::call(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  // High, so that the files which the handlers open get the numbers that they would have had.
  const std::size_t lowest = std::min<rlim_t>(limit.rlim_cur, 1024) * 15 / 16;
  if (os::standard_error::is_at(STDERR_FILENO))
    copy = static_cast<int>(os::call(SYS_fcntl, STDERR_FILENO, F_DUPFD_CLOEXEC, lowest));
}

bool can_allocate() noexcept {
  void* const block = host::allocate({.size = 4 * sizeof(void*), .policy = config.policy(Space::host)}).address;
  if (block != nullptr) host::release(block);
  return block != nullptr;
}

bool write_if_same(const char* path, std::string_view text) noexcept {
  struct stat status {};
  if (os::file_status(path, status) != 0 || !os::standard_error::is(status)) return false;
  const os::File file(path, O_WRONLY | O_APPEND | O_NONBLOCK);
  return file.error() == 0 && os::write_all(file.descriptor(), text) == 0;
}

// A terminal or a file has a name. A pipe has none, but the parent mostly has one of its ends.
void reopen_and_write(std::string_view text) noexcept {
  if (first_path[0] == '/' && write_if_same(first_path.data(), text)) return;
  const long parent = os::call(SYS_getppid);
  for (int number = 0; number < 64 && !write_if_same(Text<48>("/proc/", parent, "/fd/", number).c_str(), text);)
    ++number;
}

}  // namespace

void start() noexcept {
  may_reopen = true;
  os::call(SYS_readlinkat, AT_FDCWD, "/proc/self/fd/2", first_path.data(), first_path.size() - 1);
  // Any other thread may end long before the process does. And libc aborts if it cannot allocate its record.
  if (os::call(SYS_gettid) == os::call(SYS_getpid) && can_allocate())
    next::__cxa_thread_atexit_impl.get()(copy_as_exit_begins, nullptr, &__dso_handle);
}

void restart_in_child() noexcept { may_reopen = false; }

void write(std::string_view text) noexcept {
  for (const int descriptor : {int{STDERR_FILENO}, copy}) {
    if (os::standard_error::is_at(descriptor)) return void(os::write_all(descriptor, text));
  }
  if (may_reopen && !text.empty()) reopen_and_write(text);
}

}  // namespace hf::summary_stream
