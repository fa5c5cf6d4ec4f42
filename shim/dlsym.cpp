// dlsym, for the names that have to lead to us whichever library is asked.
#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "hooks/backing/loader.hpp"
#include "hooks/host/host_hook.hpp"
#include "shim/cuda.hpp"
#include "shim/start.hpp"

namespace hf {
namespace {

struct Member {
  std::string_view name;
  void* (*ours)();
};

#define HF_MEMBER(name)                                    \
  Member {                                                 \
#name, [] { return reinterpret_cast<void*>(&::name); } \
  }
constexpr std::array malloc_family = {HF_MEMBER(malloc),
                                      HF_MEMBER(calloc),
                                      HF_MEMBER(realloc),
                                      HF_MEMBER(reallocarray),
                                      HF_MEMBER(free),
                                      HF_MEMBER(memalign),
                                      HF_MEMBER(valloc),
                                      HF_MEMBER(pvalloc),
                                      HF_MEMBER(aligned_alloc),
                                      HF_MEMBER(posix_memalign),
                                      HF_MEMBER(malloc_usable_size),
                                      HF_MEMBER(malloc_trim),
                                      HF_MEMBER(mallinfo2)};
#undef HF_MEMBER

const Member* member_named(std::string_view name) noexcept {
  const auto* const member = std::ranges::find(malloc_family, name, &Member::name);
  return member != malloc_family.end() ? member : nullptr;
}

// ctypes and its kin take free from libc's handle, and give it blocks that came from us.
void* find_in_family(void* handle, const char* name) noexcept {
  ensure_started();
  void* const found = loader::symbol(handle, name);
  const bool is_libcs = found != nullptr && base_name(loader::module_path(found)).starts_with("libc.so");
  return is_libcs && !host::is_off ? member_named(name)->ours() : found;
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
