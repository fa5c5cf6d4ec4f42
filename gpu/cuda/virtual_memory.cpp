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
  Physical* next_ended = nullptr;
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

// Holds Lock::cuda_tables. Memory that ends meanwhile is put in the trace once the lock has been dropped.
class Tables {
 public:
  void drop(Physical& memory) noexcept {
    if (--memory.references != 0) return;
    Cache::account_gone(memory.block, true);
    memory.next_ended = std::exchange(ended_.newest, &memory);
  }

 private:
  struct Ended {
    Physical* newest = nullptr;

    ~Ended() {
      while (newest != nullptr) {
        const std::uint64_t serial = std::exchange(newest, newest->next_ended)->serial;
        trace::note_release(Space::device, to_pointer(serial));
        const auto held = hold(Lock::cuda_tables);
        memories.erase(serial);
      }
    }
  };

  Ended ended_;
  HeldLock held_ = hold(Lock::cuda_tables);
};

// Passes on a reference that the caller holds.
void give_to_handle(Tables& tables, CUmemGenericAllocationHandle value, Physical& memory) noexcept {
  if (Handle* const handle = handles.find(value)) {
    ++handle->count;
  } else if (handles.put(value, {&memory, 1}) == nullptr) {
    tables.drop(memory);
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
  Cache::count_live(block, 1);
  Tables tables;
  const std::uint64_t serial = ++last_serial;
  Physical* const memory = memories.put(serial, {block, serial, 1});
  memory == nullptr ? Cache::account_gone(block, true) : give_to_handle(tables, block.address, *memory);
  return serial;
}

CUresult release(CUmemGenericAllocationHandle handle) noexcept {
  Physical* const memory = take_from_handle(handle);
  const CUresult result = driver.cuMemRelease(handle);
  if (memory == nullptr) return result;
  Tables tables;
  result == CUDA_SUCCESS ? tables.drop(*memory) : give_to_handle(tables, handle, *memory);
  return result;
}

CUresult retain(CUmemGenericAllocationHandle* handle, void* address) noexcept {
  const CUresult result = driver.cuMemRetainAllocationHandle(handle, address);
  Tables tables;
  const auto* const entry = result == CUDA_SUCCESS ? mappings.at_or_before(to_number(address)) : nullptr;
  if (entry != nullptr && to_number(address) - entry->first < entry->second.size) {
    ++entry->second.memory->references;
    give_to_handle(tables, *handle, *entry->second.memory);
  }
  return result;
}

CUresult map(CUdeviceptr address, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) noexcept {
  const CUresult result = driver.cuMemMap(address, size, offset, handle, flags);
  if (result != CUDA_SUCCESS) return result;
  Tables tables;
  if (const Mapping* const old = mappings.find(address)) tables.drop(*old->memory);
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
  Tables tables;
  for (auto* entry = mappings.at_or_after(address); entry != nullptr && entry->first - address < size;) {
    const auto [start, mapping] = *entry;
    // Another thread may have mapped the range again since the driver let go of it.
    if (mapping.serial <= newest) {
      tables.drop(*mapping.memory);
      mappings.erase(start);
    }
    entry = mappings.at_or_after(start + 1);
  }
  return result;
}

}  // namespace hf::device::virtual_memory
