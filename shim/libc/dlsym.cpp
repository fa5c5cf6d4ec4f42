// dlsym, for the driver's names, which have to lead to us whichever library is asked.
#include "host/mappings/static_data.hpp"
#include "host/mappings/table.hpp"
#include "os/loader.hpp"
#include "shim/cuda.hpp"
#include "shim/libc/mapping_calls.hpp"
#include "shim/start.hpp"

// Tells shim/arch/ which function to jump to. RTLD_NEXT is another interposer looking past itself.
extern "C" void* hugefirst_choose_dlsym(void* handle, const char* name) noexcept {
  using namespace hf;
  // Or an early lookup could still find libc's allocator.
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT) ensure_started();
  // Nearly every dlopen is followed by this. Interposing that would change where the loader searches.
  if (handle != RTLD_NEXT && handle != RTLD_DEFAULT && mappings::is_on) mappings::note_static_data();
  if (void* const for_patchers = handle == RTLD_DEFAULT && name != nullptr ? dlsym_for_patchers(name) : nullptr)
    return for_patchers;
  void* const for_driver = handle == RTLD_NEXT || name == nullptr ? nullptr : cuda::dlsym_for(name);
  // Quota keepers and profilers interpose it too.
  static constinit loader::Next<void*(void*, const char*)> next("dlsym");
  return for_driver != nullptr ? for_driver : reinterpret_cast<void*>(next.get());
}
