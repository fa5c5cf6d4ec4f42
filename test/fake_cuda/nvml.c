/* A test double of NVML for the test driver's two GPUs, each with 4 GiB of which other jobs use one. */
#include <stdint.h>
#include <stdio.h>

#include "machine.h"

static const uint64_t gibibyte = 1 << 30;
static const int not_supported = 3;

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** device) {
  *device = index == 0 ? "a0" : "a1";
  return 0;
}

int nvmlDeviceGetUUID(const char* device, char* uuid, unsigned size) {
  unsigned char end[4];
  fake_cuda_name_machine(end);
  /* NOLINTNEXTLINE(clang-analyzer-security.*) */
  snprintf(uuid, size, "GPU-%s000000-0000-0000-0000-0000%02x%02x%02x%02x", device, end[0], end[1], end[2], end[3]);
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, const char** device) {
  return nvmlDeviceGetHandleByIndex_v2(bus == NULL, device);
}

int nvmlDeviceGetComputeRunningProcesses(const char* device, unsigned* count) {
  *count = 0;
  return device == NULL;
}

/* PyTorch insists that these exist. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return not_supported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return not_supported; }
int nvmlDeviceGetGpuFabricInfoV(void) { return not_supported; }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return *version = 13000, 0; }

int nvmlDeviceGetMemoryInfo(const char* device, uint64_t* memory) {
  memory[0] = 4 * gibibyte;
  memory[1] = 3 * gibibyte;
  memory[2] = gibibyte;
  return device == NULL;
}

int nvmlDeviceGetMemoryInfo_v2(const char* device, uint64_t* memory) {
  const int result = nvmlDeviceGetMemoryInfo(device, memory + 2);
  memory[1] = memory[2];
  memory[2] = 0;
  return result;
}
