// The malloc family, with glibc's answers at the edges. malloc and free themselves are in shim/arch/.
#include <gnu/libc-version.h>
#include <malloc.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "host/malloc/allocator.hpp"
#include "os/libc.hpp"
#include "runtime/fast_path_limit.hpp"
#include "shim/libc/host_calls.hpp"
#include "shim/start.hpp"

using namespace hf;

namespace {

std::size_t product(std::size_t count, std::size_t size) noexcept {
  std::size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

void* fail(int error) noexcept {
  errno = error;
  return nullptr;
}

// What shim/arch/ does for malloc. `call` gives null to send a request the long way.
template <class Call>
[[gnu::always_inline]] inline void* try_directly(std::size_t size, Call call) noexcept {
  const bool is_counted = !fast_path::is_direct(size);
  if (is_counted && !fast_path::is_direct_once_counted(size)) return nullptr;
  void* const block = call();
  if ((is_counted || size > max_small_bytes) && block != nullptr && !this_thread.is_reentrant) count_small_allocation();
  return block;
}

[[gnu::always_inline]] inline void* allocate(std::size_t size, std::size_t alignment, heap::Fill fill,
                                             const void* caller) noexcept {
  void* const block = try_directly(
      size, [&] { return alignment <= min_page_bytes ? heap::allocate_unbound(size, alignment, fill) : nullptr; });
  return block != nullptr ? block : host_calls::allocate(size, alignment, fill, caller);
}

// glibc rounds an odd alignment up to a power of two.
void* allocate_aligned(std::size_t alignment, std::size_t size, const void* caller) noexcept {
  if (alignment > SIZE_MAX / 2 + 1) return fail(EINVAL);
  return allocate(size, std::bit_ceil(std::max(alignment, heap::min_alignment)), heap::Fill::none, caller);
}

void* resize(void* block, std::size_t size, const void* caller) noexcept {
  if (block == nullptr) return allocate(size, heap::min_alignment, heap::Fill::none, caller);
  void* const resized = try_directly(
      size, [&] { return size != 0 && fast_path::is_direct(block) ? heap::resize_unbound(block, size) : nullptr; });
  return resized != nullptr ? resized : host_calls::reallocate(block, size, caller);
}

}  // namespace

#define HF_CALLER __builtin_return_address(0)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* calloc(std::size_t count, std::size_t size) noexcept {
  return allocate(product(count, size), heap::min_alignment, heap::Fill::zeros, HF_CALLER);
}

void* realloc(void* block, std::size_t size) noexcept { return resize(block, size, HF_CALLER); }

void* reallocarray(void* block, std::size_t count, std::size_t size) noexcept {
  return resize(block, product(count, size), HF_CALLER);
}

int posix_memalign(void** out, std::size_t alignment, std::size_t size) noexcept {
  if (alignment < sizeof(void*) || !is_power_of_two(alignment)) return EINVAL;
  void* const block = allocate_aligned(alignment, size, HF_CALLER);
  if (block == nullptr) return ENOMEM;
  *out = block;
  return 0;
}

void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return allocate_aligned(alignment, size, HF_CALLER);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  // glibc has refused odd alignments here since 2.38, and rounded them up before.
  if (!is_power_of_two(alignment) && strverscmp(gnu_get_libc_version(), "2.38") >= 0) return fail(EINVAL);
  return allocate_aligned(alignment, size, HF_CALLER);
}

void* valloc(std::size_t size) noexcept { return allocate_aligned(page_bytes, size, HF_CALLER); }

void* pvalloc(std::size_t size) noexcept {
  return allocate_aligned(page_bytes, size > max_block_bytes ? size : round_up(size, page_bytes), HF_CALLER);
}

std::size_t malloc_usable_size(void* block) noexcept { return host_calls::usable_size(block); }

int malloc_trim(std::size_t pad) noexcept { return ensure_started() ? host::trim(pad) : 0; }

int mallopt(int parameter, int value) noexcept { return ensure_started() ? host::set_option(parameter, value) : 0; }

struct mallinfo2 mallinfo2() noexcept {
  ensure_started();
  return host::info();
}

struct mallinfo mallinfo() noexcept {
  const struct mallinfo2 wide = mallinfo2();
  const auto narrow = [](std::size_t value) { return static_cast<int>(value); };
  return {narrow(wide.arena),    narrow(wide.ordblks), narrow(wide.smblks),  narrow(wide.hblks),
          narrow(wide.hblkhd),   narrow(wide.usmblks), narrow(wide.fsmblks), narrow(wide.uordblks),
          narrow(wide.fordblks), narrow(wide.keepcost)};
}

#ifdef __clang__
#define HF_ALIAS(name) [[gnu::alias(#name)]] decltype(name) __libc_##name;
#else
#define HF_ALIAS(name) [[gnu::alias(#name), gnu::copy(name)]] decltype(name) __libc_##name;
#endif
HF_ALIAS(calloc)
HF_ALIAS(realloc)
HF_ALIAS(memalign)
HF_ALIAS(valloc)
HF_ALIAS(pvalloc)

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
