// A plugin in the SDK's form, which only registers from a static initialiser. Its host blocks have a marked header.
#include <hugefirst/hugefirst.h>

#include <cstdlib>
#include <cstring>
#include <hugefirst/mx.hpp>

using namespace MxBase;

namespace {

constexpr std::size_t header_bytes = 48;
constexpr char mark[] = "from the SDK form";

APP_ERROR host_malloc(void** out, unsigned int size, MxMemMallocPolicy /*policy*/) {
  char* const block = static_cast<char*>(std::malloc(size + header_bytes));
  if (block == nullptr) return -1;
  std::memcpy(block, mark, sizeof mark);
  *out = block + header_bytes;
  return 0;
}

APP_ERROR host_free(void* address) {
  char* const block = static_cast<char*>(address) - header_bytes;
  if (std::memcmp(block, mark, sizeof mark) != 0) std::abort();
  block[0] = '\0';
  std::free(block);
  return 0;
}

APP_ERROR device_malloc(void** out, unsigned int size, MxMemMallocPolicy policy) {
  return hugefirst_allocate(HUGEFIRST_DEVICE, size, 0, policy, out);
}

APP_ERROR device_free(void* address) { return hugefirst_free(HUGEFIRST_DEVICE, address); }

const APP_ERROR registered = HostMallocFuncHookReg(host_malloc) | HostFreeFuncHookReg(host_free) |
                             DeviceFreeFuncHookReg(device_free) | DeviceMallocFuncHookReg(device_malloc);

}  // namespace
