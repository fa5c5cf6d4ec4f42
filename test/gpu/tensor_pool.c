/* A framework with PyTorch's names, for tests that cannot wait for the real one. Each macro builds one part of it. */
#include <stddef.h>

#ifdef UNKNOWN_RELEASE
#define USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE"
#else
#define USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#endif

void report_usage(size_t block, long change, size_t allocated, size_t reserved, unsigned short device) __asm__(USAGE);
void report_shortage(long size, size_t allocated, size_t reserved,
                     unsigned short device) __asm__("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE");
size_t take_tensor(long size);
void drop_tensor(size_t block, long size);

enum { first_gpu = 1, segment_bytes = 64 << 20 };

#ifdef POOL
int cuMemAlloc_v2(size_t* block, size_t size);
long reports;

void report_usage(size_t block, long change, size_t allocated, size_t reserved, unsigned short device) {
  reports += block != 0 && change != 0 && allocated + reserved == 0 && device == first_gpu;
}

void report_shortage(long size, size_t allocated, size_t reserved, unsigned short device) {
  reports += size != 0 && allocated + reserved == 0 && device == first_gpu;
}

/* One segment, which is used as a stack. */
static size_t segment, used;

size_t take_tensor(long size) {
  if (segment == 0) cuMemAlloc_v2(&segment, segment_bytes);
  if (used + (size_t)size > segment_bytes) return report_shortage(size, 0, 0, first_gpu), 0;
  report_usage(segment + used, size, 0, 0, first_gpu);
  return segment + (used += (size_t)size) - (size_t)size;
}

void drop_tensor(size_t block, long size) {
  used -= (size_t)size;
  report_usage(block, -size, 0, 0, first_gpu);
}

#else
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxSetCurrent(void* context);
int cuMemAlloc_v2(size_t* block, size_t size);
int cuMemFree_v2(size_t block);
extern long reports;
static size_t block;

__attribute__((noipa)) static void workspace(void) { cuMemAlloc_v2(&block, 10 << 20), block = 0; }
__attribute__((noipa)) static void scratch(void) { drop_tensor(take_tensor(50 << 20), 50 << 20), block = 0; }
__attribute__((noipa)) static void keep_outputs(void) { block = take_tensor(40 << 20); }

int main(void) {
  void* context = NULL;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) return 1;
  if (cuMemAlloc_v2(&block, 4 << 20) || cuMemFree_v2(block)) return 1;
  workspace();
  scratch();
  keep_outputs();
  return take_tensor(30 << 20) != 0 || reports != 4;
}
#endif
