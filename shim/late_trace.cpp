#include "shim/late_trace.hpp"

#include <hugefirst/types.h>
#include <sched.h>
#include <sys/auxv.h>

#include <climits>
#include <cstring>

#include "hooks/registry.hpp"
#include "host/malloc/allocator.hpp"
#include "os/own_threads.hpp"
#include "os/signals.hpp"
#include "runtime/config.hpp"
#include "runtime/fast_path_limit.hpp"
#include "trace/event.hpp"
#include "trace/session.hpp"

namespace hf::late_trace {

constinit RemoteControl remote{.fast_path_words = {&hugefirst_malloc_limit, &hugefirst_sampled_limit,
                                                   &hugefirst_counted_limit, &fast_path::unchained_bytes,
                                                   &registry::catch_all}};

namespace {

// One thread at a time begins or ends a trace. malloc does not wait for its turn: the request stays for the next call.
constinit std::atomic<bool> is_busy = false;

class [[nodiscard]] Turn {
 public:
  Turn() noexcept {
    while (is_busy.exchange(true)) sched_yield();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { is_busy = false; }

 private:
  os::BlockedSignals blocked_;
};

void reopen() noexcept {
  registry::refresh();
  host::open_fast_path();
}

// The command may have been killed.
void end_without_heartbeat() noexcept {
  static constinit std::uint64_t last_heartbeat = 0;
  static constinit std::chrono::nanoseconds heard_at{};
  const auto now = os::monotonic_time();
  if (std::exchange(last_heartbeat, remote.heartbeat) != last_heartbeat) heard_at = now;
  if (now - heard_at < std::chrono::microseconds(RemoteControl::lease_microseconds)) return;
  remote.request = 0;
  hugefirst_sampled_limit = hugefirst_counted_limit = fast_path::unchained_bytes = 0;
  remote.has_news = 1;
}

std::uint64_t begin(std::string_view folder, std::string_view run, std::size_t sample_bytes) noexcept {
  static constinit std::array<char, PATH_MAX> own_folder{};
  static constinit std::array<char, 256> own_run{};
  if (trace::is_on) return RemoteControl::traced_already;
  if (remote.obstacle != RemoteControl::fine) return remote.obstacle;
  if (os::sandbox::is_confined()) return RemoteControl::confined;
  return static_cast<std::uint64_t>(trace::session::begin(
      {Writer{own_folder}(folder).view(), Writer{own_run}(run).view(), sample_bytes, unlimited, true}));
}

template <std::size_t size>
std::string_view text_in(const std::array<char, size>& field) noexcept {
  return {field.data(), strnlen(field.data(), size)};
}

void follow_request(std::uint64_t request) noexcept {
  if (remote.recording != 0 && remote.recording != request) {
    trace::watch::follower = nullptr;
    trace::session::end(trace::session::Ending::as_it_is);
    remote.recording = 0;
  }
  if (request == 0 || request == remote.answered) return;
  // More frequent samples would leave free() slower for good.
  remote.answer = begin(text_in(remote.folder), text_in(remote.run), Config().trace_sample_bytes);
  if (remote.answer == RemoteControl::fine) {
    remote.malloc_bytes = host::live_bytes();
    remote.recording = request;
    trace::watch::follower = end_without_heartbeat;
  }
  remote.answered = request;
}

bool is_inside_library() noexcept { return os::held_mutexes != 0 || this_thread.is_reentrant || trace::is_recording; }

}  // namespace

void start() noexcept {
  remote.obstacle = !config.is_enabled          ? RemoteControl::turned_off
                    : getauxval(AT_SECURE) != 0 ? RemoteControl::privileged
                    : trace::is_on              ? RemoteControl::traced_already
                                                : RemoteControl::fine;
}

void answer() noexcept {
  if (is_inside_library() || is_busy) return;
  const os::SavedErrno saved;
  const os::BlockedSignals blocked;
  if (os::own_threads::is_vfork_child() || is_busy.exchange(true)) return;
  remote.has_news = 0;
  follow_request(remote.request);
  reopen();
  is_busy = false;
}

void reopen_fast_path() noexcept {
  const Turn turn;
  reopen();
}

void restart_in_child() noexcept { is_busy = false; }

int begin_for_program(const char* folder) noexcept {
  if (is_inside_library()) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const Turn turn;
  const std::uint64_t answer = begin(folder, config.trace_run, config.trace_sample_bytes);
  reopen();
  if (answer == RemoteControl::fine) return HUGEFIRST_OK;
  if (answer == RemoteControl::traced_already) return HUGEFIRST_ERROR_TRACED_ALREADY;
  errno = answer < RemoteControl::turned_off ? static_cast<int>(answer) : EPERM;
  return HUGEFIRST_ERROR_SYSTEM;
}

int end_for_program() noexcept {
  if (is_inside_library()) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  const Turn turn;
  if (!trace::is_on || !trace::settings.is_late || remote.recording != 0) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  trace::session::end(trace::session::Ending::measured);
  reopen();
  return HUGEFIRST_OK;
}

}  // namespace hf::late_trace
