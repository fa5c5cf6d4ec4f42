#include "gpu/cuda/driver.hpp"

#include "os/loader.hpp"
#include "os/syscall.hpp"
#include "runtime/locks.hpp"

namespace hf {

bool look_for_driver() noexcept {
  const os::SavedErrno saved;
  // Looked up with no lock held: this can run inside dlopen, on one thread, while another waits for the loader.
  void* const library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  Driver found;
  if (library != nullptr) {
#define HF_FIND(name, ...) found.name.find(library, #name);
    HF_INTERCEPTED_FUNCTIONS(HF_FIND)
    HF_CALLED_FUNCTIONS(HF_FIND)
#undef HF_FIND
  }
  dlerror();
  if (library == nullptr) return false;

  const auto held = hold(Lock::cuda_tables);
  if (driver_state == DriverState::absent) {
    driver = found;
    loader::driver_code.set(reinterpret_cast<const void*>(driver.cuCtxGetCurrent.address));
    driver_state = DriverState::ready;
  }
  return true;
}

}  // namespace hf
