// Hooks in the short form of Huawei's Vision SDK: a malloc function and a free function. C++11. See
// docs/guides/hooks.md.
//
// All of it is inline and hidden. Exported, these names would capture the real SDK's, and plugins would share a pair.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "hook.h"

// NOLINTBEGIN(readability-identifier-naming): the names are the SDK's.
using APP_ERROR = int;

#pragma GCC visibility push(hidden)

namespace MxBase {

using ::APP_ERROR;

enum MxMemMallocPolicy {
  MX_MEM_MALLOC_HUGE_FIRST = HUGEFIRST_HUGE_FIRST,
  MX_MEM_MALLOC_HUGE_ONLY = HUGEFIRST_HUGE_ONLY,
  MX_MEM_MALLOC_NORMAL_ONLY = HUGEFIRST_NORMAL_ONLY,
  MX_MEM_MALLOC_HUGE_FIRST_P2P = HUGEFIRST_HUGE_FIRST_P2P,
  MX_MEM_MALLOC_HUGE_ONLY_P2P = HUGEFIRST_HUGE_ONLY_P2P,
  MX_MEM_MALLOC_NORMAL_ONLY_P2P = HUGEFIRST_NORMAL_ONLY_P2P,
  MX_MEM_TYPE_LOW_BAND_WIDTH = HUGEFIRST_LOW_BAND_WIDTH,
  MX_MEM_TYPE_HIGH_BAND_WIDTH = HUGEFIRST_HIGH_BAND_WIDTH,
};

namespace detail {

using NarrowMalloc = APP_ERROR (*)(void**, unsigned int, MxMemMallocPolicy);
using WideMalloc = APP_ERROR (*)(void**, std::size_t, MxMemMallocPolicy);
using Free = APP_ERROR (*)(void*);

struct Pair {
  NarrowMalloc narrow;
  WideMalloc wide;
  Free free;
};

inline int serve(void* context, hugefirst_request* request, hugefirst_block* block,
                 const hugefirst_next* next) noexcept {
  const Pair& pair = *static_cast<const Pair*>(context);
  // The short form cannot be told an alignment, and its 32-bit variant cannot be told a large size.
  const std::size_t usual_alignment = request->space == HUGEFIRST_HOST ? alignof(std::max_align_t) : 256;
  const bool fits = pair.wide != nullptr || request->size <= std::numeric_limits<unsigned int>::max();
  if (!fits || request->alignment > usual_alignment) return hugefirst_next_allocate(next, request, block);

  const std::size_t size = request->size == 0 ? 1 : request->size;
  // The SDK has no `off`, and its enumeration could not hold the value of one.
  const bool is_off = (request->policy & 0xffU) == HUGEFIRST_OFF;
  const auto policy = static_cast<MxMemMallocPolicy>(is_off ? request->policy & ~0xffU : request->policy);
  const APP_ERROR error = pair.wide != nullptr ? pair.wide(&block->address, size, policy)
                                               : pair.narrow(&block->address, static_cast<unsigned int>(size), policy);
  return error == 0 ? HUGEFIRST_OK : HUGEFIRST_ERROR_OUT_OF_MEMORY;
}

inline void release(void* context, hugefirst_block* block, const hugefirst_next* next) noexcept {
  if (hugefirst_next_has_block(next) != 0) return hugefirst_next_release(next, block);
  static_cast<const Pair*>(context)->free(block->address);
}

// Collects both halves, then replaces the last pair. Blocks keep the free function that their malloc was paired with.
inline APP_ERROR add_half(std::uint32_t space, Pair half, Pair& waiting, hugefirst_hook& active) noexcept {
  waiting =
      half.free != nullptr ? Pair{waiting.narrow, waiting.wide, half.free} : Pair{half.narrow, half.wide, waiting.free};
  if (waiting.free == nullptr || (waiting.narrow == nullptr && waiting.wide == nullptr)) return HUGEFIRST_OK;

  Pair* const pair = static_cast<Pair*>(std::malloc(sizeof(Pair)));  // Never freed: its blocks may outlive it.
  if (pair == nullptr) return HUGEFIRST_ERROR_OUT_OF_MEMORY;
  *pair = waiting;
  waiting = Pair{};
  const hugefirst_hook hook = {HUGEFIRST_INTERFACE_VERSION, space, 0, serve, release, pair, nullptr, 0};
  const int error = hugefirst_hook_register(&hook);
  if (error != HUGEFIRST_OK) return error;
  if (active.context != nullptr) hugefirst_hook_remove(&active);
  active = hook;
  return HUGEFIRST_OK;
}

// With libc alone, so that a plugin need not bring a C++ runtime.
template <std::uint32_t space>
APP_ERROR set_half(Pair half) noexcept {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static Pair waiting;
  static hugefirst_hook active;
  if (half.narrow == nullptr && half.wide == nullptr && half.free == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  pthread_mutex_lock(&mutex);
  const APP_ERROR error = add_half(space, half, waiting, active);
  pthread_mutex_unlock(&mutex);
  return error;
}

}  // namespace detail

inline APP_ERROR DeviceMallocFuncHookReg(detail::NarrowMalloc function) noexcept {
  return detail::set_half<HUGEFIRST_DEVICE>({function, nullptr, nullptr});
}

inline APP_ERROR DeviceMallocFuncHookReg(detail::WideMalloc function) noexcept {
  return detail::set_half<HUGEFIRST_DEVICE>({nullptr, function, nullptr});
}

inline APP_ERROR DeviceFreeFuncHookReg(detail::Free function) noexcept {
  return detail::set_half<HUGEFIRST_DEVICE>({nullptr, nullptr, function});
}

inline APP_ERROR HostMallocFuncHookReg(detail::NarrowMalloc function) noexcept {
  return detail::set_half<HUGEFIRST_HOST>({function, nullptr, nullptr});
}

inline APP_ERROR HostMallocFuncHookReg(detail::WideMalloc function) noexcept {
  return detail::set_half<HUGEFIRST_HOST>({nullptr, function, nullptr});
}

inline APP_ERROR HostFreeFuncHookReg(detail::Free function) noexcept {
  return detail::set_half<HUGEFIRST_HOST>({nullptr, nullptr, function});
}

}  // namespace MxBase

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
