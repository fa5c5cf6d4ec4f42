#include "gpu/cuda/virtual_memory.hpp"

#include "gpu/cuda/device_cache.hpp"
#include "runtime/address_map.hpp"
#include "runtime/locks.hpp"
#include "trace/recorder.hpp"

namespace hf::device::virtual_memory {
namespace {

struct Physical {
  Block block;
  std::uint64_t serial;
  std::size_t references;
};

struct Handle {
  Physical* memory;
  std::size_t count;
};

struct Mapping {
  Physical* memory;
  std::size_t size;
  std::uint64_t serial;
};

constinit AddressMap<Physical> memories;
constinit AddressMap<Handle> handles;
constinit AddressMap<Mapping> mappings;
constinit std::uint64_t last_serial = 0;

void drop(Physical& memory) noexcept {
  if (--memory.references != 0) return;
  Cache::account_gone(memory.block, true);
  trace::note_release(Space::device, to_pointer(memory.serial));
  memories.erase(std::uint64_t{memory.serial});
}

// Passes on a reference that the caller holds.
void give_to_handle(CUmemGenericAllocationHandle value, Physical& memory) noexcept {
  if (Handle* const handle = handles.find(value)) {
    ++handle->count;
  } else if (handles.put(value, {&memory, 1}) == nullptr) {
    drop(memory);
  }
}

Physical* take_from_handle(CUmemGenericAllocationHandle value) noexcept {
  const auto held = hold(Lock::cuda_tables);
  Handle* const handle = handles.find(value);
  if (handle == nullptr) return nullptr;
  Physical* const memory = handle->memory;
  if (--handle->count == 0) handles.erase(value);
  return memory;
}

}  // namespace

std::uint64_t created(const Block& block) noexcept {
  add_bytes(Space::device, block.size);
  const auto held = hold(Lock::cuda_tables);
  const std::uint64_t serial = ++last_serial;
  Physical* const memory = memories.put(serial, {block, serial, 1});
  memory == nullptr ? Cache::account_gone(block, true) : give_to_handle(block.address, *memory);
  return serial;
}

CUresult release(CUmemGenericAllocationHandle handle) noexcept {
  Physical* const memory = take_from_handle(handle);
  const CUresult result = driver.cuMemRelease(handle);
  if (memory == nullptr) return result;
  const auto held = hold(Lock::cuda_tables);
  result == CUDA_SUCCESS ? drop(*memory) : give_to_handle(handle, *memory);
  return result;
}

CUresult retain(CUmemGenericAllocationHandle* handle, void* address) noexcept {
  const CUresult result = driver.cuMemRetainAllocationHandle(handle, address);
  const auto held = hold(Lock::cuda_tables);
  const auto* const entry = result == CUDA_SUCCESS ? mappings.at_or_before(to_number(address)) : nullptr;
  if (entry != nullptr && to_number(address) - entry->first < entry->second.size) {
    ++entry->second.memory->references;
    give_to_handle(*handle, *entry->second.memory);
  }
  return result;
}

CUresult map(CUdeviceptr address, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) noexcept {
  const CUresult result = driver.cuMemMap(address, size, offset, handle, flags);
  if (result != CUDA_SUCCESS) return result;
  const auto held = hold(Lock::cuda_tables);
  if (const Mapping* const old = mappings.find(address)) drop(*old->memory);
  mappings.erase(address);
  const Handle* const known = handles.find(handle);
  if (known != nullptr && mappings.put(address, {known->memory, size, ++last_serial}) != nullptr) {
    ++known->memory->references;
  }
  return result;
}

CUresult unmap(CUdeviceptr address, std::size_t size) noexcept {
  const std::uint64_t newest = [] {
    const auto held = hold(Lock::cuda_tables);
    return last_serial;
  }();
  const CUresult result = driver.cuMemUnmap(address, size);
  if (result != CUDA_SUCCESS) return result;
  const auto held = hold(Lock::cuda_tables);
  for (auto* entry = mappings.at_or_after(address); entry != nullptr && entry->first - address < size;) {
    const auto [start, mapping] = *entry;
    // Another thread may have mapped the range again since the driver let go of it.
    if (mapping.serial <= newest) {
      drop(*mapping.memory);
      mappings.erase(start);
    }
    entry = mappings.at_or_after(start + 1);
  }
  return result;
}

}  // namespace hf::device::virtual_memory
