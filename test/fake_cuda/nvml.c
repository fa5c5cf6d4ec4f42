/* A test double of NVML for the test driver's two GPUs, each with 4 GiB of which other jobs use one. */
#include <stdint.h>
#include <stdio.h>

static const uint64_t gibibyte = 1 << 30;

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** device) {
  *device = index == 0 ? "a0" : "a1";
  return 0;
}

int nvmlDeviceGetUUID(const char* device, char* uuid, unsigned size) {
  snprintf(uuid, size, "GPU-%s000000-0000-0000-0000-000000000000", device); /* NOLINT(clang-analyzer-security.*) */
  return 0;
}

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
