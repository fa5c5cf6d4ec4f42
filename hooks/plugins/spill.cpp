// When the device is out of memory, serves the request from pinned host memory, which kernels reach over the bus.
#include <hugefirst/hugefirst.h>

#include <hugefirst/mx.hpp>

namespace {

// A hook's own allocations go straight to the built-in hooks. Pinned memory has the same address on the device.
APP_ERROR allocate(void** out, std::size_t size, MxBase::MxMemMallocPolicy policy) {
  const int error = hugefirst_allocate(HUGEFIRST_DEVICE, size, 0, policy, out);
  if (error != HUGEFIRST_ERROR_OUT_OF_MEMORY) return error;
  return hugefirst_allocate(HUGEFIRST_PINNED, size, 256, HUGEFIRST_HUGE_FIRST_P2P, out);
}

APP_ERROR release(void* address) {
  hugefirst_block_info info;
  const bool is_on_device = hugefirst_describe(HUGEFIRST_DEVICE, address, &info, sizeof info) == HUGEFIRST_OK;
  return hugefirst_free(is_on_device ? HUGEFIRST_DEVICE : HUGEFIRST_PINNED, address);
}

const char* start(int argc, char** /*argv*/) {
  if (argc > 1) return "it takes no arguments";
  const bool is_set = MxBase::DeviceMallocFuncHookReg(allocate) == 0 && MxBase::DeviceFreeFuncHookReg(release) == 0;
  return is_set ? nullptr : "its functions were not accepted";
}

}  // namespace

HUGEFIRST_PLUGIN(start);
