// Start-up, the devices, and the test controls.
#include <pthread.h>

#include <cstdlib>
#include <cstring>

#include "controls.h"
#include "machine.h"
#include "state.hpp"

namespace fake {
namespace {

std::map<std::string, Function>& functions() {
  static auto* const table = new std::map<std::string, Function>;
  return *table;
}

bool is_forked = false;

void become_child() {
  is_forked = true;
  state().unusable = CUDA_ERROR_NOT_INITIALIZED;
  state().mutex.unlock();
}

[[gnu::destructor]] void shut_down() {
  const std::lock_guard lock(state().mutex);
  state().unusable = CUDA_ERROR_DEINITIALIZED;
}

}  // namespace

State& state() {
  static auto* const instance = new State;
  return *instance;
}

bool has_feature(std::string_view name) {
  return state().missing_features.find(' ' + std::string(name) + ' ') == std::string::npos;
}

Function& function_named(const char* symbol) { return functions()[symbol]; }

CUresult begin_call(Function& function) {
  static Function& any = function_named("*");
  ++function.calls;
  Function& plan = any.failures != 0 ? any : function;
  if (plan.failures == 0 || plan.skip-- > 0) return state().unusable;
  --plan.failures;
  return plan.error;
}

CUresult check_device(CUdevice device) {
  return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace fake

using namespace fake;

void fake_cuda_fail(const char* symbol, int skip, int times, int error) {
  const std::lock_guard lock(state().mutex);
  Function& function = function_named(symbol);
  function = {function.calls, skip, times, static_cast<CUresult>(error)};
}

long fake_cuda_calls(const char* symbol) {
  const std::lock_guard lock(state().mutex);
  long calls = 0;
  for (const auto& [name, function] : functions())
    calls += name == symbol || (*symbol == '*' && name != "waits") ? function.calls : 0;
  return calls;
}

CUresult cuInit(unsigned int flags) {
  const std::lock_guard lock(state().mutex);
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (is_forked || state().unusable != CUDA_ERROR_NOT_INITIALIZED) return state().unusable;
  const char* const mebibytes = std::getenv("FAKE_CUDA_MIB");
  const char* const missing = std::getenv("FAKE_CUDA_WITHOUT");
  state().total_bytes = (mebibytes != nullptr ? std::stoul(mebibytes) : 4096) << 20U;
  state().missing_features = ' ' + std::string(missing != nullptr ? missing : "") + ' ';
  for (int ordinal = 0; Device & device : state().devices) {
    device.primary.is_primary = true;
    device.primary.device = device.default_pool.device = ordinal++;
  }
  pthread_atfork([] { state().mutex.lock(); }, [] { state().mutex.unlock(); }, become_child);
  return state().unusable = CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "an error of the test driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  FAKE_ENTER();
  *count = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  FAKE_ENTER();
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  FAKE_ENTER();
  std::snprintf(name, static_cast<std::size_t>(length), "hugefirst test driver");
  return check_device(device);
}

// Of CUDA_VISIBLE_DEVICES it knows only the order.
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  FAKE_ENTER();
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *uuid = {{static_cast<char>(0xa0 + (visible != nullptr && *visible == '1' ? 1 - device : device))}};
  fake_cuda_name_machine(reinterpret_cast<unsigned char*>(uuid->bytes) + 12);
  return check_device(device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceTotalMem_v2(std::size_t* bytes, CUdevice device) {
  FAKE_ENTER();
  if (bytes == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *bytes = state().total_bytes;
  return check_device(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  FAKE_ENTER();
  constexpr int host_numa_id = 134;
  switch (static_cast<int>(attribute)) {
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
      *value = step;
      break;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
      *value = 1;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = 7;
      break;
    case host_numa_id:
      *value = device;
      break;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      *value = has_feature("page_locking") ? 0 : 1;
      break;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      *value = has_feature("dmabuf") ? 1 : 0;
      break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      *value = has_feature("rdma") ? 1 : 0;
      break;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      *value = 1;
      break;
    default:
      *value = 0;
  }
  return check_device(device);
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  FAKE_ENTER();
  FAKE_TRY(check_device(peer));
  *can_access = device != peer && has_feature("peer") ? 1 : 0;
  return check_device(device);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  FAKE_ENTER();
  FAKE_TRY(check_device(device));
  *pool = &state().devices.at(static_cast<std::size_t>(device)).default_pool;
  return CUDA_SUCCESS;
}

// The CUDA runtime needs the real driver's private tables, so it gets no further than resolving.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) { return CUDA_ERROR_NOT_SUPPORTED; }
