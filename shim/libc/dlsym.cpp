// dlsym and dlclose. Interposing dlopen would change where the loader searches, and nearly every one is followed by a
// dlsym on its handle. So that is where we learn of new modules.
#include <algorithm>
#include <array>

#include "host/calls/static_data.hpp"
#include "host/malloc/allocator.hpp"
#include "host/mappings/events.hpp"
#include "os/signals.hpp"
#include "shim/cuda.hpp"
#include "shim/libc/next.hpp"
#include "shim/libc/other_heaps.hpp"
#include "shim/start.hpp"

namespace hf {
namespace {

// Those that have been seen to since the last dlclose.
constinit std::array<std::atomic<const void*>, 31> known_handles{};

void note_handle(void* handle) noexcept {
  std::atomic<const void*>& known = known_handles[to_number(handle) / 16 % known_handles.size()];
  if (known.load(std::memory_order_relaxed) == handle || (host::is_off && !mappings::is_on)) return;
  const os::SavedErrno saved;
  // Another interposer may hand out handles of its own.
  const auto* const module = static_cast<const link_map*>(handle);
  Lmid_t space = LM_ID_BASE;
  if (!loader::is_real(module) || dlinfo(handle, RTLD_DI_LMID, &space) != 0) return;
  if (space != LM_ID_BASE || mappings::is_on) {
    const os::NotWaiting not_waiting;
    const loader::ListReader reader;
    if (!reader || (space != LM_ID_BASE && !host::is_off && !other_heaps::guard_namespace_of(*module))) return;
    if (mappings::is_on) mappings::note_static_data_from(*module);
  }
  known = handle;
}

void* next_definition(void* /*handle*/, const char* name) noexcept {
  void* const found = loader::symbol(RTLD_DEFAULT, name);
  return loader::own_code.contains(found) ? loader::symbol(RTLD_NEXT, name) : found;
}

// MPI libraries find the calls on mappings by RTLD_DEFAULT in order to rewrite their code. They have to get libc's,
// since libc's own calls do not pass through ours.
bool is_patched_by_libraries(std::string_view name) noexcept {
  constexpr std::array<std::string_view, 9> names = {"mmap",  "mmap64", "munmap", "mremap", "madvise",
                                                     "shmat", "shmdt",  "brk",    "sbrk"};
  return std::ranges::count(names, name) != 0;
}

}  // namespace
}  // namespace hf

using namespace hf;

// Tells shim/arch/ which function to jump to. RTLD_NEXT is another interposer looking past itself.
extern "C" void* hugefirst_choose_dlsym(void* handle, const char* name) noexcept {
  // Or an early lookup could still find libc's allocator.
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && ensure_started()) note_handle(handle);
  if (handle == RTLD_DEFAULT && name != nullptr && is_patched_by_libraries(name))
    return reinterpret_cast<void*>(next_definition);
  // The driver's names have to lead to us whichever library is asked.
  void* const for_driver = handle == RTLD_NEXT || name == nullptr ? nullptr : cuda::dlsym_for(name);
  // Quota keepers and profilers interpose it too.
  return for_driver != nullptr ? for_driver : reinterpret_cast<void*>(next::dlsym.get());
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" HUGEFIRST_API int dlclose(void* handle) noexcept {
  const int result = [&] {
    const loader::Closing closing;
    return next::dlclose.get()(handle);
  }();
  for (std::atomic<const void*>& known : known_handles) known.store(nullptr, std::memory_order_relaxed);
  if (mappings::is_on) mappings::note_closed_modules();
  return result;
}
