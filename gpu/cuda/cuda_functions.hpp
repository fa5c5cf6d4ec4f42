// The one list of driver functions. Exports, dlsym, cuGetProcAddress and our own calls all follow it.
#pragma once

#ifndef __ASSEMBLER__

// Declares every version of each function under its own name, instead of macros for the newest.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

// The driver may be newer than the header, and these have to be seen whichever header the build had.
extern "C" {
#if CUDA_VERSION < 12020
CUresult cuGraphAddNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, void*);
CUresult cuGraphNodeSetParams(CUgraphNode, void*);
CUresult cuGraphExecNodeSetParams(CUgraphExec, CUgraphNode, void*);
#endif
#if CUDA_VERSION < 12030
CUresult cuGraphAddNode_v2(CUgraphNode*, CUgraph, const CUgraphNode*, const void*, size_t, void*);
CUresult cuStreamBeginCaptureToGraph(CUstream, CUgraph, const CUgraphNode*, const void*, size_t, CUstreamCaptureMode);
decltype(cuStreamBeginCaptureToGraph) cuStreamBeginCaptureToGraph_ptsz;
#endif
#if CUDA_VERSION < 12040
CUresult cuGreenCtxCreate(void*, void*, CUdevice, unsigned int);
CUresult cuCtxFromGreenCtx(CUcontext*, void*);
#endif
#if CUDA_VERSION < 12050
CUresult cuCtxCreate_v4(CUcontext*, void*, unsigned int, CUdevice);
CUresult cuCtxRecordEvent(CUcontext, CUevent);
#endif
#if CUDA_VERSION < 12080
CUresult cuMemcpyBatchAsync(CUdeviceptr*, CUdeviceptr*, size_t*, size_t, void*, size_t*, size_t, size_t*, CUstream);
CUresult cuMemcpy3DBatchAsync(size_t, void*, size_t*, unsigned long long, CUstream);
decltype(cuMemcpyBatchAsync) cuMemcpyBatchAsync_ptsz;
decltype(cuMemcpy3DBatchAsync) cuMemcpy3DBatchAsync_ptsz;
#endif
#if CUDA_VERSION < 13000
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr*, CUdeviceptr*, size_t*, size_t, void*, size_t*, size_t, CUstream);
CUresult cuMemcpy3DBatchAsync_v2(size_t, void*, unsigned long long, CUstream);
decltype(cuMemcpyBatchAsync_v2) cuMemcpyBatchAsync_v2_ptsz;
decltype(cuMemcpy3DBatchAsync_v2) cuMemcpy3DBatchAsync_v2_ptsz;
#endif
#if CUDA_VERSION < 13020
CUresult cuStreamBeginCaptureToCig(CUstream, void*);
CUresult cuStreamEndCaptureToCig(CUstream);
CUresult cuMemcpyWithAttributesAsync(CUdeviceptr, CUdeviceptr, size_t, void*, CUstream);
CUresult cuMemcpy3DWithAttributesAsync(void*, unsigned long long, CUstream);
decltype(cuStreamBeginCaptureToCig) cuStreamBeginCaptureToCig_ptsz;
decltype(cuStreamEndCaptureToCig) cuStreamEndCaptureToCig_ptsz;
decltype(cuMemcpyWithAttributesAsync) cuMemcpyWithAttributesAsync_ptsz;
decltype(cuMemcpy3DWithAttributesAsync) cuMemcpy3DWithAttributesAsync_ptsz;
#endif
#if CUDA_VERSION < 13030
CUresult cuStreamBeginRecaptureToGraph(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);
decltype(cuStreamBeginRecaptureToGraph) cuStreamBeginRecaptureToGraph_ptsz;
#endif
}

#endif

// X(symbol, number of parameters, handler in shim/). The 32-bit functions without _v2 are left to the driver.
// clang-format off
#define HF_INTERCEPTED_FUNCTIONS(X)                                     \
  X(cuGetProcAddress,                 4, resolve)                       \
  X(cuGetProcAddress_v2,              5, resolve)                       \
  X(cuMemAlloc_v2,                    2, allocate_device)               \
  X(cuMemAllocPitch_v2,               5, allocate_pitched)              \
  X(cuMemAllocManaged,                3, allocate_managed)              \
  X(cuMemAllocAsync,                  3, allocate_async<legacy>)        \
  X(cuMemAllocAsync_ptsz,             3, allocate_async<per_thread>)    \
  X(cuMemAllocFromPoolAsync,          4, allocate_from_pool<legacy>)    \
  X(cuMemAllocFromPoolAsync_ptsz,     4, allocate_from_pool<per_thread>)\
  X(cuMemPoolCreate,                  2, create_pool)                   \
  X(cuMemFree_v2,                     1, free_device)                   \
  X(cuMemFreeAsync,                   2, free_async<legacy>)            \
  X(cuMemFreeAsync_ptsz,              2, free_async<per_thread>)        \
  X(cuMemCreate,                      4, create_virtual)                \
  X(cuMemRelease,                     1, release_virtual)               \
  X(cuMemMap,                         5, map_virtual)                   \
  X(cuMemUnmap,                       2, unmap_virtual)                 \
  X(cuMemRetainAllocationHandle,      2, retain_virtual)                \
  X(cuArrayCreate_v2,                 2, create_array)                  \
  X(cuArray3DCreate_v2,               2, create_array)                  \
  X(cuMipmappedArrayCreate,           3, create_array)                  \
  X(cuArrayDestroy,                   1, destroy_array)                 \
  X(cuMipmappedArrayDestroy,          1, destroy_array)                 \
  X(cuMemHostAlloc,                   3, allocate_pinned)               \
  X(cuMemAllocHost_v2,                2, allocate_pinned)               \
  X(cuMemFreeHost,                    1, free_pinned)                   \
  X(cuMemHostRegister,                3, register_host)                 \
  X(cuMemHostRegister_v2,             3, register_host)                 \
  X(cuMemHostUnregister,              1, unregister_host)               \
  X(cuMemHostGetFlags,                2, pinned_flags)                  \
  X(cuMemHostGetDevicePointer_v2,     3, pinned_device_pointer)         \
  X(cuMemcpyHtoD_v2,                  3, copy_now)                      \
  X(cuMemcpyHtoD_v2_ptds,             3, copy_now)                      \
  X(cuMemcpyDtoH_v2,                  3, copy_now)                      \
  X(cuMemcpyDtoH_v2_ptds,             3, copy_now)                      \
  X(cuMemcpy,                         3, copy_now)                      \
  X(cuMemcpy_ptds,                    3, copy_now)                      \
  X(cuMemcpyHtoDAsync_v2,             4, copy_async<legacy>)            \
  X(cuMemcpyHtoDAsync_v2_ptsz,        4, copy_async<per_thread>)        \
  X(cuMemcpyDtoHAsync_v2,             4, copy_async<legacy>)            \
  X(cuMemcpyDtoHAsync_v2_ptsz,        4, copy_async<per_thread>)        \
  X(cuMemcpyAsync,                    4, copy_async<legacy>)            \
  X(cuMemcpyAsync_ptsz,               4, copy_async<per_thread>)        \
  X(cuMemcpyHtoAAsync_v2,             5, copy_to_array)                 \
  X(cuMemcpyHtoAAsync_v2_ptsz,        5, copy_to_array)                 \
  X(cuMemcpyAtoHAsync_v2,             5, copy_from_array)               \
  X(cuMemcpyAtoHAsync_v2_ptsz,        5, copy_from_array)               \
  X(cuMemcpy2DAsync_v2,               2, copy_described)                \
  X(cuMemcpy2DAsync_v2_ptsz,          2, copy_described)                \
  X(cuMemcpy3DAsync_v2,               2, copy_described)                \
  X(cuMemcpy3DAsync_v2_ptsz,          2, copy_described)                \
  X(cuMemcpy3DPeerAsync,              2, copy_described)                \
  X(cuMemcpy3DPeerAsync_ptsz,         2, copy_described)                \
  X(cuMemcpyBatchAsync,               9, copy_unseen)                   \
  X(cuMemcpyBatchAsync_ptsz,          9, copy_unseen)                   \
  X(cuMemcpyBatchAsync_v2,            8, copy_unseen)                   \
  X(cuMemcpyBatchAsync_v2_ptsz,       8, copy_unseen)                   \
  X(cuMemcpy3DBatchAsync,             5, copy_unseen)                   \
  X(cuMemcpy3DBatchAsync_ptsz,        5, copy_unseen)                   \
  X(cuMemcpy3DBatchAsync_v2,          4, copy_unseen)                   \
  X(cuMemcpy3DBatchAsync_v2_ptsz,     4, copy_unseen)                   \
  X(cuMemcpyWithAttributesAsync,      5, copy_unseen)                   \
  X(cuMemcpyWithAttributesAsync_ptsz, 5, copy_unseen)                   \
  X(cuMemcpy3DWithAttributesAsync,    3, copy_unseen)                   \
  X(cuMemcpy3DWithAttributesAsync_ptsz, 3, copy_unseen)                 \
  X(cuGraphAddMemcpyNode,             6, copy_unseen)                   \
  X(cuGraphMemcpyNodeSetParams,       2, copy_unseen)                   \
  X(cuGraphExecMemcpyNodeSetParams,   4, copy_unseen)                   \
  X(cuGraphAddNode,                   5, copy_unseen)                   \
  X(cuGraphAddNode_v2,                6, copy_unseen)                   \
  X(cuGraphNodeSetParams,             2, copy_unseen)                   \
  X(cuGraphExecNodeSetParams,         3, copy_unseen)                   \
  X(cuMemGetInfo_v2,                  2, memory_info)                   \
  X(cuDeviceTotalMem_v2,              2, total_memory)                  \
  X(cuMemGetAddressRange_v2,          3, address_range)                 \
  X(cuPointerGetAttribute,            3, get_attribute)                 \
  X(cuPointerGetAttributes,           4, get_attributes)                \
  X(cuPointerSetAttribute,            3, set_attribute)                 \
  X(cuIpcGetMemHandle,                2, export_ipc)                    \
  X(cuMemGetHandleForAddressRange,    5, export_range)                  \
  X(cuCtxCreate_v2,                   3, create_context)                \
  X(cuCtxCreate_v3,                   5, create_context)                \
  X(cuCtxCreate_v4,                   4, create_context)                \
  X(cuCtxDestroy,                     1, destroy_context)               \
  X(cuCtxDestroy_v2,                  1, destroy_context)               \
  X(cuCtxDetach,                      1, detach_context)                \
  X(cuGreenCtxCreate,                 4, use_green_context)             \
  X(cuCtxFromGreenCtx,                2, use_green_context)             \
  X(cuDevicePrimaryCtxRetain,         2, retain_primary)                \
  X(cuDevicePrimaryCtxRelease,        1, release_primary)               \
  X(cuDevicePrimaryCtxRelease_v2,     1, release_primary)               \
  X(cuDevicePrimaryCtxReset,          1, reset_primary)                 \
  X(cuDevicePrimaryCtxReset_v2,       1, reset_primary)                 \
  X(cuCtxEnablePeerAccess,            2, enable_peer)                   \
  X(cuCtxDisablePeerAccess,           1, disable_peer)                  \
  X(cuStreamBeginCapture,             1, begin_capture<legacy>)         \
  X(cuStreamBeginCapture_ptsz,        1, begin_capture<per_thread>)     \
  X(cuStreamBeginCapture_v2,          2, begin_capture<legacy>)         \
  X(cuStreamBeginCapture_v2_ptsz,     2, begin_capture<per_thread>)     \
  X(cuStreamBeginCaptureToGraph,      6, begin_capture<legacy>)         \
  X(cuStreamBeginCaptureToGraph_ptsz, 6, begin_capture<per_thread>)     \
  X(cuStreamBeginRecaptureToGraph,    5, begin_capture<legacy>)         \
  X(cuStreamBeginRecaptureToGraph_ptsz, 5, begin_capture<per_thread>)   \
  X(cuStreamBeginCaptureToCig,        2, begin_capture<legacy>)         \
  X(cuStreamBeginCaptureToCig_ptsz,   2, begin_capture<per_thread>)     \
  X(cuStreamEndCaptureToCig,          1, end_capture<legacy>)           \
  X(cuStreamEndCaptureToCig_ptsz,     1, end_capture<per_thread>)       \
  X(cuStreamEndCapture,               2, end_capture<legacy>)           \
  X(cuStreamEndCapture_ptsz,          2, end_capture<per_thread>)       \
  X(cuStreamDestroy,                  1, destroy_stream)                \
  X(cuStreamDestroy_v2,               1, destroy_stream)

// Called, and not intercepted.
#define HF_CALLED_FUNCTIONS(X)              \
  X(cuCtxGetCurrent)                        \
  X(cuCtxGetDevice)                         \
  X(cuCtxGetId)                             \
  X(cuCtxPopCurrent_v2)                     \
  X(cuCtxPushCurrent_v2)                    \
  X(cuCtxRecordEvent)                       \
  X(cuCtxSynchronize)                       \
  X(cuDeviceCanAccessPeer)                  \
  X(cuDeviceGetAttribute)                   \
  X(cuDeviceGetCount)                       \
  X(cuDeviceGetDefaultMemPool)              \
  X(cuDeviceGetUuid_v2)                     \
  X(cuDevicePrimaryCtxGetState)             \
  X(cuEventCreate)                          \
  X(cuEventDestroy_v2)                      \
  X(cuEventQuery)                           \
  X(cuMemGetAllocationGranularity)          \
  X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuStreamGetCtx)                         \
  X(cuStreamIsCapturing)                    \
  X(cuStreamSynchronize)                    \
  X(cuThreadExchangeStreamCaptureMode)
// clang-format on
