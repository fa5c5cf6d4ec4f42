/* What the test driver offers beyond CUDA. The names are weak: on a real driver they are null.
 *
 * It also reads the environment at cuInit:
 *   FAKE_CUDA_MIB      each device's memory; 4096 by default
 *   FAKE_CUDA_SHARED   a file; the processes that name it share the devices' memory
 *   FAKE_CUDA_WITHOUT  features to lack, any of: peer rdma dmabuf sync_memops page_locking. With `rdma_granted`, the
 * flag of cuMemCreate is accepted and then ignored. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* After `skip` more calls of the function with this symbol, `times` calls fail with `error`. "*" is any function. */
__attribute__((weak)) void fake_cuda_fail(const char* symbol, int skip, int times, int error);

/* How often it has been called. "*" counts every function, and "waits" the waits for a whole context. */
__attribute__((weak)) long fake_cuda_calls(const char* symbol);

#ifdef __cplusplus
}
#endif
