/* A test double of the part of the CUDA runtime that PyTorch's allocators use, on top of the driver's API.
 * Like the real one, it finds the driver by dlopen and cuGetProcAddress. It runs no kernel, and its events are always
 * done. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdint.h>

static void* find(const char* name) {
  __typeof__(&cuGetProcAddress_v2) look_up = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  void* function = NULL;
  look_up(name, &function, 12090, 0, NULL);
  return function;
}

static __thread int current;
static __thread cudaError_t last_error;

/* The two APIs give the errors that matter here the same numbers. */
static cudaError_t noted(CUresult result) {
  return result == CUDA_SUCCESS ? cudaSuccess : (last_error = (cudaError_t)result);
}

#define CALL(type, name, ...)                    \
  ({                                             \
    static type function;                        \
    if (function == NULL) function = find(name); \
    noted(function(__VA_ARGS__));                \
  })
#define RAW(name, ...) CALL(__typeof__(&name), #name, __VA_ARGS__)
#define DRIVER(name, ...) (enter(), CALL(__typeof__(&name), #name, __VA_ARGS__))

static void enter(void) {
  static CUcontext contexts[8];
  RAW(cuInit, 0);
  if (contexts[current] == NULL) RAW(cuDevicePrimaryCtxRetain, contexts + current, current);
  RAW(cuCtxSetCurrent, contexts[current]);
}

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaDriverGetVersion(int* version) { return RAW(cuDriverGetVersion, version); }
cudaError_t cudaGetDeviceCount(int* count) { return RAW(cuInit, 0), RAW(cuDeviceGetCount, count); }
cudaError_t cudaGetDevice(int* device) { return *device = current, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return current = device, enter(), cudaSuccess; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  *properties = (struct cudaDeviceProp){.name = "test driver", .major = 9, .multiProcessorCount = 1, .warpSize = 32};
  return RAW(cuDeviceTotalMem, &properties->totalGlobalMem, device);
}

cudaError_t cudaDeviceGetAttribute(int* value, enum cudaDeviceAttr attribute, int device) {
  return RAW(cuDeviceGetAttribute, value, (CUdevice_attribute)attribute, device);
}

/* PyTorch insists on names that the test driver lacks. */
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult* result) {
  *function = find(name) ?: dlsym(dlopen("libcuda.so.1", RTLD_NOW), name) ?: unsupported;
  if (result != NULL) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPoint(name, function, flags, result);
}

cudaError_t cudaMalloc(void** block, size_t size) { return DRIVER(cuMemAlloc, (CUdeviceptr*)block, size); }
cudaError_t cudaFree(void* block) { return DRIVER(cuMemFree, (CUdeviceptr)block); }
cudaError_t cudaHostAlloc(void** block, size_t size, unsigned flags) {
  return DRIVER(cuMemHostAlloc, block, size, flags);
}
cudaError_t cudaFreeHost(void* block) { return DRIVER(cuMemFreeHost, block); }
cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total) { return DRIVER(cuMemGetInfo, free_bytes, total); }

cudaError_t cudaMallocAsync(void** block, size_t size, cudaStream_t stream) {
  return DRIVER(cuMemAllocAsync, (CUdeviceptr*)block, size, stream);
}
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream) {
  return DRIVER(cuMemFreeAsync, (CUdeviceptr)block, stream);
}
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return DRIVER(cuDeviceGetDefaultMemPool, pool, device);
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void* value) {
  return cudaSuccess;
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) { return cudaSuccess; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void* value) {
  return *(uint64_t*)value = 0, cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  return DRIVER(cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, size, stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return DRIVER(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return DRIVER(cuStreamSynchronize, stream); }
cudaError_t cudaDeviceSynchronize(void) { return DRIVER(cuStreamSynchronize, 0); }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode* mode) {
  return DRIVER(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode*)mode);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = *greatest = 0, cudaSuccess; }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes* attributes, const void* block) {
  unsigned type = 0;
  DRIVER(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)block);
  *attributes = (struct cudaPointerAttributes){.type = type};
  return last_error = cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return *event = (cudaEvent_t)1, cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaSuccess; }
