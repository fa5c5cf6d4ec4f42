// dlsym, for the names that have to lead to us whichever library is asked.
#include <gnu/libc-version.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "hooks/backing/loader.hpp"
#include "hooks/host/host_hook.hpp"
#include "hooks/routes.hpp"
#include "shim/cuda.hpp"
#include "shim/start.hpp"

namespace hf {
namespace {

// A library that was loaded with RTLD_DEEPBIND really does use libc's heap, so these go by the block.
template <auto ours>
struct Either;

template <class Result, class... Rest, Result (*ours)(void*, Rest...) noexcept>
struct Either<ours> {
  using Function = Result (*)(void*, Rest...) noexcept;
  static inline constinit std::atomic<Function> libcs = nullptr;

  static Result call(void* block, Rest... rest) noexcept {
    const bool is_ours = block == nullptr || block_table::use_of(block) != Granule::Use::none ||
                         routes::get_host(block, routes::Then::keep).link != nullptr;
    return (is_ours ? ours : libcs.load())(block, rest...);
  }

  static void* stand_in_for(void* libcs_own) noexcept {
    libcs = reinterpret_cast<Function>(libcs_own);
    return reinterpret_cast<void*>(&call);
  }
};

struct Member {
  std::string_view name;
  void* (*ours)();
  void* (*either)(void*) noexcept;
};

// clang-format off
#define HF_OURS(name) Member{#name, [] { return reinterpret_cast<void*>(&::name); }, nullptr}
#define HF_EITHER(name) Member{#name, nullptr, Either<&::name>::stand_in_for}
// clang-format on
constexpr std::array malloc_family = {
    HF_EITHER(free),   HF_EITHER(realloc),     HF_EITHER(reallocarray), HF_EITHER(malloc_usable_size),
    HF_OURS(malloc),   HF_OURS(calloc),        HF_OURS(memalign),       HF_OURS(valloc),
    HF_OURS(pvalloc),  HF_OURS(aligned_alloc), HF_OURS(posix_memalign), HF_OURS(malloc_trim),
    HF_OURS(mallinfo2)};

const Member* member_named(std::string_view name) noexcept {
  const auto* const member = std::ranges::find(malloc_family, name, &Member::name);
  return member != malloc_family.end() ? member : nullptr;
}

// ctypes and its kin take free from a library's handle, which finds libc's, and give it blocks that came from us.
void* find_in_family(void* handle, const char* name) noexcept {
  ensure_started();
  void* const found = loader::symbol(handle, name);
  // Another namespace has a libc of its own.
  const void* const libc = loader::handle_of(reinterpret_cast<const void*>(&gnu_get_libc_version));
  if (host::is_off || found == nullptr || loader::handle_of(found) != libc) return found;
  const Member& member = *member_named(name);
  if (member.either != nullptr) return member.either(found);
  return handle == libc ? member.ours() : found;
}

}  // namespace
}  // namespace hf

// Tells entry.S which function to jump to. RTLD_NEXT is another interposer looking past itself.
extern "C" void* hugefirst_choose_dlsym(void* handle, const char* name) noexcept {
  using namespace hf;
  if (handle == RTLD_NEXT || name == nullptr) return loader::real_dlsym();
  if (handle != RTLD_DEFAULT && member_named(name) != nullptr) return reinterpret_cast<void*>(&find_in_family);
  void* const for_driver = cuda::dlsym_for(name);
  return for_driver != nullptr ? for_driver : loader::real_dlsym();
}
