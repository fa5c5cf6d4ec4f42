// The driver's functions that tell about memory. They must not show the cache, and they must show the limits.
#pragma once

#include <algorithm>
#include <span>

#include "core/device_sizes.hpp"
#include "gpu/cuda/device_cache.hpp"
#include "gpu/cuda/pinned.hpp"
#include "host/pages/settled.hpp"
#include "shim/cuda/intercepted.hpp"

namespace hf::cuda {

using Use = BlockCache::Use;

// The address to ask the driver about. It still has blocks that the program has freed, and has pinned some that the
// program takes for pageable.
inline CUdeviceptr as_program_sees(CUdeviceptr address, Use use) noexcept {
  const bool is_visible =
      device_blocks.note_use(address, use) && pinned_blocks.note_use(address, use) && !settled::is_hidden(address);
  return is_visible ? address : unknown_address;
}

// MPI and UCX key their registration caches on these, so a block that has shown one must never come back.
inline Use use_of(CUpointer_attribute attribute) noexcept {
  return attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID || attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS ? Use::share
                                                                                                     : Use::look;
}

CUresult address_range(auto real, CUdeviceptr* base, std::size_t* size, CUdeviceptr address) noexcept {
  return real(base, size, as_program_sees(address, Use::look));
}

CUresult get_attribute(auto real, void* value, CUpointer_attribute attribute, CUdeviceptr address) noexcept {
  return real(value, attribute, as_program_sees(address, use_of(attribute)));
}

CUresult get_attributes(auto real, unsigned int count, CUpointer_attribute* attributes, void** values,
                        CUdeviceptr address) noexcept {
  const bool shares = attributes != nullptr &&
                      std::any_of(attributes, attributes + count,
                                  [](CUpointer_attribute attribute) { return use_of(attribute) == Use::share; });
  return real(count, attributes, values, as_program_sees(address, shares ? Use::share : Use::look));
}

CUresult set_attribute(auto real, const void* value, CUpointer_attribute attribute, CUdeviceptr address) noexcept {
  return real(value, attribute, as_program_sees(address, Use::share));
}

CUresult export_ipc(auto real, CUipcMemHandle* handle, CUdeviceptr address) noexcept {
  return real(handle, as_program_sees(address, Use::share));
}

CUresult export_range(auto real, void* handle, CUdeviceptr address, auto... rest) noexcept {
  return real(handle, as_program_sees(address, Use::share), rest...);
}

// Ours are registered as portable, whatever the program asked for.
CUresult pinned_flags(auto real, unsigned int* flags, void* address) noexcept {
  const CUresult result = real(flags, to_pointer(as_program_sees(to_number(address), Use::look)));
  const auto block = result == CUDA_SUCCESS ? pinned_blocks.find_overlap(to_number(address), 1) : std::nullopt;
  if (block && block->maker == Maker::us) *flags = pinned::driver_flags_of(*block) | CU_MEMHOSTALLOC_DEVICEMAP;
  return result;
}

CUresult pinned_device_pointer(auto real, CUdeviceptr* out, void* address, unsigned int flags) noexcept {
  return real(out, to_pointer(as_program_sees(to_number(address), Use::look)), flags);
}

CUresult memory_info(auto real, std::size_t* free, std::size_t* total) noexcept {
  const CUresult result = real(free, total);
  const int ordinal = result == CUDA_SUCCESS ? contexts::current().device : -1;
  device::Device* const gpu = device::Device::get(ordinal);
  if (gpu == nullptr) return result;
  const ledger::Totals all = gpu->totals();
  if (total != nullptr) *total = std::min(*total, all.limit_bytes);
  if (free != nullptr) {
    gpu->note_free_bytes(*free);
    // Giving a small block back frees no page that a live one shares.
    const BlockCache::Contents cached = device_blocks.contents(ordinal);
    const std::size_t with_cache = *free + cached.bytes - cached.packed_bytes;
    const std::size_t allowed = std::min(saturating_minus(with_cache, gpu->reserve_bytes()),
                                         saturating_minus(all.limit_bytes, all.live_bytes()));
    *free = allowed < with_cache ? device_sizes::largest_within(allowed) : with_cache;
  }
  return result;
}

CUresult total_memory(auto real, std::size_t* total, CUdevice ordinal) noexcept {
  const CUresult result = real(total, ordinal);
  const device::Device* const gpu = result == CUDA_SUCCESS ? device::Device::get(ordinal) : nullptr;
  if (gpu != nullptr) *total = std::min(*total, gpu->totals().limit_bytes);
  return result;
}

}  // namespace hf::cuda
