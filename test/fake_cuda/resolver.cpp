// cuGetProcAddress: for each name, the newest symbol that is no newer than the version asked for.
#include <string_view>

#include "state.hpp"

extern "C" CUresult cuCtxSynchronize_v2(CUcontext context);

namespace {

struct Version {
  std::string_view symbol;
  int since;
  void* function;
};

#define AT(since, symbol) \
  Version { #symbol, since, reinterpret_cast < void*>(&(symbol)) }

// Oldest first, and a per-thread-stream variant after its twin.
const std::vector<Version>& versions() {
  static const auto* const table = new std::vector{AT(11030, cuGetProcAddress),
                                                   AT(12000, cuGetProcAddress_v2),
                                                   AT(2000, cuInit),
                                                   AT(2020, cuDriverGetVersion),
                                                   AT(3000, cuGetExportTable),
                                                   AT(2000, cuDeviceGet),
                                                   AT(2000, cuDeviceGetCount),
                                                   AT(2000, cuDeviceGetName),
                                                   AT(2000, cuDeviceGetAttribute),
                                                   AT(3020, cuDeviceTotalMem_v2),
                                                   AT(7000, cuDevicePrimaryCtxRetain),
                                                   AT(7000, cuDevicePrimaryCtxRelease),
                                                   AT(11000, cuDevicePrimaryCtxRelease_v2),
                                                   AT(7000, cuDevicePrimaryCtxReset),
                                                   AT(11000, cuDevicePrimaryCtxReset_v2),
                                                   AT(3020, cuCtxCreate_v2),
                                                   AT(11040, cuCtxCreate_v3),
                                                   AT(2000, cuCtxDestroy),
                                                   AT(4000, cuCtxDestroy_v2),
                                                   AT(4000, cuCtxSetCurrent),
                                                   AT(4000, cuCtxGetCurrent),
                                                   AT(2000, cuCtxSynchronize),
                                                   AT(13000, cuCtxSynchronize_v2),
                                                   AT(4000, cuCtxEnablePeerAccess),
                                                   AT(4000, cuCtxDisablePeerAccess),
                                                   AT(2000, cuMemAlloc),
                                                   AT(3020, cuMemAlloc_v2),
                                                   AT(2000, cuMemFree),
                                                   AT(3020, cuMemFree_v2),
                                                   AT(3020, cuMemAllocPitch_v2),
                                                   AT(6000, cuMemAllocManaged),
                                                   AT(3020, cuMemAllocHost_v2),
                                                   AT(2020, cuMemHostAlloc),
                                                   AT(2000, cuMemFreeHost),
                                                   AT(4000, cuMemHostRegister),
                                                   AT(6050, cuMemHostRegister_v2),
                                                   AT(4000, cuMemHostUnregister),
                                                   AT(11020, cuMemAllocAsync),
                                                   AT(11020, cuMemAllocAsync_ptsz),
                                                   AT(11020, cuMemFreeAsync),
                                                   AT(11020, cuMemFreeAsync_ptsz),
                                                   AT(11020, cuMemAllocFromPoolAsync),
                                                   AT(11020, cuMemAllocFromPoolAsync_ptsz),
                                                   AT(10020, cuMemCreate),
                                                   AT(10020, cuMemRelease),
                                                   AT(10020, cuMemMap),
                                                   AT(10020, cuMemUnmap),
                                                   AT(10020, cuMemAddressReserve),
                                                   AT(10020, cuMemAddressFree),
                                                   AT(10020, cuMemSetAccess),
                                                   AT(10020, cuMemGetAllocationGranularity),
                                                   AT(11020, cuMemPoolCreate),
                                                   AT(11020, cuDeviceGetDefaultMemPool),
                                                   AT(7000, cuDevicePrimaryCtxGetState),
                                                   AT(3020, cuMemGetInfo_v2),
                                                   AT(3020, cuMemGetAddressRange_v2),
                                                   AT(4000, cuPointerGetAttribute),
                                                   AT(7000, cuPointerGetAttributes),
                                                   AT(4010, cuIpcGetMemHandle),
                                                   AT(11000, cuIpcOpenMemHandle_v2),
                                                   AT(2000, cuStreamCreate),
                                                   AT(4000, cuStreamDestroy_v2),
                                                   AT(2000, cuStreamSynchronize),
                                                   AT(7000, cuStreamSynchronize_ptsz),
                                                   AT(10000, cuStreamBeginCapture),
                                                   AT(10000, cuStreamBeginCapture_ptsz),
                                                   AT(10010, cuStreamBeginCapture_v2),
                                                   AT(10010, cuStreamBeginCapture_v2_ptsz),
                                                   AT(10000, cuStreamEndCapture),
                                                   AT(10000, cuStreamEndCapture_ptsz),
                                                   AT(3020, cuMemcpyHtoD_v2),
                                                   AT(7000, cuMemcpyHtoD_v2_ptds),
                                                   AT(3020, cuMemcpyHtoDAsync_v2),
                                                   AT(7000, cuMemcpyHtoDAsync_v2_ptsz),
                                                   AT(3020, cuMemcpyDtoH_v2),
                                                   AT(7000, cuMemcpyDtoH_v2_ptds),
                                                   AT(3020, cuMemcpyDtoHAsync_v2),
                                                   AT(7000, cuMemcpyDtoHAsync_v2_ptsz),
                                                   AT(4000, cuMemcpy),
                                                   AT(7000, cuMemcpy_ptds),
                                                   AT(4000, cuMemcpyAsync),
                                                   AT(7000, cuMemcpyAsync_ptsz),
                                                   AT(3020, cuMemsetD8_v2)};
  return *table;
}

}  // namespace

CUresult cuGetProcAddress_v2(const char* name, void** out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || out == nullptr || version > 13000) return CUDA_ERROR_INVALID_VALUE;
  *out = nullptr;
  bool is_known = false;
  for (const Version& candidate : versions()) {
    if (candidate.symbol.substr(0, candidate.symbol.find('_')) != name) continue;
    is_known = true;
    const bool is_per_thread = candidate.symbol.find("_pt") != std::string_view::npos;
    if (candidate.since <= version && (!is_per_thread || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)) {
      *out = candidate.function;
    }
  }
  const auto missing = is_known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  if (status != nullptr) *status = *out != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** out, int version, cuuint64_t flags) {
  FAKE_TRY(cuGetProcAddress_v2(name, out, version, flags, nullptr));
  return *out != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
