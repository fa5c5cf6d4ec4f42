// NVML's memory queries, from which frameworks and nvidia-smi learn a GPU's size. In a device group they show its
// limit.
#pragma once

namespace hf::nvml {

// What stands in for dlsym for one of their names; null for any other name.
void* dlsym_for(const char* name) noexcept;

}  // namespace hf::nvml
