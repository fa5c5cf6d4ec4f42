#include "shim/live.hpp"

#include <sys/mman.h>
#include <sys/shm.h>

#include <cstring>

#include "os/libc.hpp"
#include "os/warn.hpp"
#include "runtime/config.hpp"
#include "runtime/figures.hpp"
#include "runtime/process.hpp"

namespace hf::live {
namespace {

constinit std::array<std::uint64_t, sizeof(LiveFigures) / 8> saved_figures{};

// Puts a fresh page with the saved figures in the place of the counters.
void share() noexcept {
  const long segment = os::call(SYS_shmget, IPC_PRIVATE, LiveFigures::segment_bytes, 0600);
  const long result = segment < 0 ? segment : os::call(SYS_shmat, segment, &live_figures, SHM_REMAP);
  if (segment >= 0) os::call(SYS_shmctl, segment, IPC_RMID, nullptr);
  if (result < 0) {
    warn("hugefirst top will not see this process: System V shared memory: ",
         libc::error_text(static_cast<int>(-result)));
    // A child must not count on in its parent's page.
    os::call(SYS_mmap, &live_figures, page_bytes, long{PROT_READ | PROT_WRITE},
             long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}, -1L, 0L);
  }
  std::memcpy(static_cast<void*>(&live_figures), saved_figures.data(), sizeof saved_figures);
}

}  // namespace

void start() noexcept {
  if (!config.is_live) return;
  live_figures.mark = LiveFigures::known_mark;
  if (const auto place = process::place()) live_figures.rank_plus_one = place->rank + 1;
  for (const Space space : spaces) live_figures.policies[space] = config.policy(space).value;
  prepare_fork();
  share();
}

[[gnu::no_sanitize("thread")]] void prepare_fork() noexcept {
  const auto* const words = reinterpret_cast<const volatile std::uint64_t*>(&live_figures);
  for (std::size_t i = 0; config.is_live && i < saved_figures.size(); ++i) saved_figures[i] = words[i];
}

void restart_in_child() noexcept {
  if (config.is_live) share();
}

}  // namespace hf::live
