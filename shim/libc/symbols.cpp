#include "shim/libc/symbols.hpp"

#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <span>

#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/symbol_table.hpp"
#include "os/warn.hpp"

namespace hf {
namespace {

// Not if we were loaded later, when libc's heap has blocks already, or if another allocator or copy of us is in front.
bool serves_the_process(const link_map* libc) noexcept {
  const auto* module =
      static_cast<const link_map*>(loader::handle_of(reinterpret_cast<const void*>(&redirect_libc_allocator)));
  while (module != nullptr && module != libc) module = module->l_next;
  // No wrapper or stub stands in for this old name of free.
  return module != nullptr && loader::symbol(RTLD_DEFAULT, "cfree") == reinterpret_cast<void*>(&::free);
}

}  // namespace

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void redirect_libc_allocator() noexcept {
  // clang-format off
#define HF_AS(name, function) loader::Definition{name, reinterpret_cast<const void*>(&::function)}
#define HF_ONE(name) HF_AS(#name, name)
#define HF_BOTH(name) HF_ONE(name), HF_AS("__libc_" #name, name)
  const std::array family = {
      HF_BOTH(malloc), HF_BOTH(calloc), HF_BOTH(realloc), HF_BOTH(free), HF_BOTH(memalign), HF_BOTH(valloc),
      HF_BOTH(pvalloc), HF_ONE(reallocarray), HF_ONE(aligned_alloc), HF_ONE(posix_memalign),
      HF_ONE(malloc_usable_size), HF_ONE(malloc_trim), HF_ONE(mallopt), HF_ONE(mallinfo), HF_ONE(mallinfo2),
      HF_AS("cfree", free), HF_AS("free_sized", free), HF_AS("free_aligned_sized", free)};
  // clang-format on
  // The text is libc's own, where the address of a function may be that of the program's stub for it.
  const auto module = loader::module_of(gnu_get_libc_version());
  if (!module || !serves_the_process(module->map)) return;
  if (const int error = loader::replace_definitions(*module->map, family)) {
    warn("cannot redirect libc's allocator (", libc::error_text(error),
         "); a program that uses RTLD_DEEPBIND or ctypes needs HUGEFIRST_HOST_POLICY=off");
  }
}
#pragma GCC diagnostic pop

}  // namespace hf
