// Plain, pitched, managed and stream-ordered blocks, and arrays.
#include <sys/mman.h>

#include <algorithm>

#include "state.hpp"

namespace fake {
namespace {

constexpr std::size_t max_packed = page / 2;

CUdeviceptr pack(CUcontext context, std::size_t size) {
  const std::size_t steps = round_up(size, step) / step;
  for (auto& [address, used] : context->shared_pages) {
    for (std::size_t end = 1, run = 0; end <= used.size() && !used.all(); ++end) {
      run = used[end - 1] ? 0 : run + 1;
      if (run < steps) continue;
      for (std::size_t i = end - steps; i < end; ++i) used.set(i);
      return address + (end - steps) * step;
    }
  }
  const CUdeviceptr fresh = take_pages(context->device, page);
  if (fresh == 0) return 0;
  for (std::size_t i = 0; i < steps; ++i) context->shared_pages[fresh].set(i);
  return fresh;
}

void unpack(const Allocation& block) {
  const CUdeviceptr start = block.base / page * page;
  auto& used = block.context->shared_pages.at(start);
  for (std::size_t at = 0; at < block.size; at += step) used.reset((block.base - start + at) / step);
  if (used.any()) return;
  block.context->shared_pages.erase(start);
  give_back_pages(block.device, start, page);
}

void give_back(const Allocation& block) {
  if (block.kind == Kind::plain && block.size <= max_packed) return unpack(block);
  if (block.kind == Kind::plain || block.kind == Kind::pooled) give_back_pages(block.device, block.base, block.size);
  if (block.kind == Kind::managed || block.kind == Kind::pinned) munmap(block.bytes, block.size);
  if (block.kind == Kind::imported) {
    munmap(block.bytes - block.base % page, round_up(block.size, page));
    release_addresses(block.base / page * page, round_up(block.size, page));
  }
}

CUresult check_request(const void* out, std::size_t size, CUcontext& context) {
  FAKE_TRY(current_context(context));
  FAKE_TRY(check_not_capturing());
  return out == nullptr || size == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult allocate(CUdeviceptr* out, std::size_t size) {
  if (out != nullptr) *out = 0;
  CUcontext context = nullptr;
  FAKE_TRY(check_request(out, size, context));
  *out = size <= max_packed ? pack(context, size) : take_pages(context->device, size);
  if (*out == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  add_allocation({Kind::plain, *out, size, bytes_at(*out), context->device, context});
  return CUDA_SUCCESS;
}

CUresult allocate_async(CUdeviceptr* out, std::size_t size, CUmemoryPool pool, CUstream handle, NullStream meaning) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *out = 0;
  if (size == 0) return CUDA_SUCCESS;
  const int device = pool != nullptr ? pool->device : stream->context->device;
  *out = take_pages(device, size);
  if (*out == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  add_allocation({Kind::pooled, *out, size, bytes_at(*out), device});
  return CUDA_SUCCESS;
}

CUresult free_async(CUdeviceptr address, CUstream handle, NullStream meaning) {
  Stream stream;
  FAKE_TRY(find_stream(handle, meaning, stream));
  if (address == 0) return CUDA_SUCCESS;
  const Allocation* const found = allocation_at(address);
  const bool is_captured = stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (found == nullptr || (found->kind != Kind::pooled && (found->kind != Kind::plain || is_captured))) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Allocation block = state().allocations.extract(address).mapped();
  if (is_captured || stream->finished == stream->submitted) {
    give_back(block);
  } else {
    submit(stream, [block] {
      const std::lock_guard lock(state().mutex);
      give_back(block);
    });
  }
  return CUDA_SUCCESS;
}

// Every element is taken to have four bytes a channel.
CUresult create_array(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  const std::size_t size = shape.Width * std::max<std::size_t>(shape.Height, 1) *
                           std::max<std::size_t>(shape.Depth, 1) * shape.NumChannels * 4;
  CUdeviceptr address = 0;
  FAKE_TRY(allocate(&address, size));
  *out = reinterpret_cast<CUarray>(bytes_at(address));
  state().arrays.emplace(*out, state().allocations.extract(address).mapped());
  return CUDA_SUCCESS;
}

CUresult destroy_array(CUarray array) {
  const auto entry = state().arrays.extract(array);
  if (entry) give_back(entry.mapped());
  return entry ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace

Allocation& add_allocation(Allocation allocation) {
  allocation.buffer_id = ++state().last_buffer_id;
  return state().allocations.emplace(allocation.base, allocation).first->second;
}

Allocation* allocation_around(CUdeviceptr address) {
  const auto next = state().allocations.upper_bound(address);
  if (next == state().allocations.begin()) return nullptr;
  Allocation& block = std::prev(next)->second;
  return address - block.base < block.size ? &block : nullptr;
}

Allocation* allocation_at(CUdeviceptr base) {
  Allocation* const block = allocation_around(base);
  return block != nullptr && block->base == base ? block : nullptr;
}

void destroy_allocation(CUdeviceptr base) {
  if (const auto entry = state().allocations.extract(base)) give_back(entry.mapped());
}

void destroy_allocations_of(CUcontext context) {
  const auto destroy = [&](const auto& entry) {
    if (entry.second.context == context) give_back(entry.second);
    return entry.second.context == context;
  };
  std::erase_if(state().allocations, destroy);
  std::erase_if(state().arrays, destroy);
}

}  // namespace fake

using namespace fake;

CUresult cuMemAlloc_v2(CUdeviceptr* out, std::size_t size) {
  FAKE_ENTER();
  return allocate(out, size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* out, std::size_t* pitch, std::size_t width, std::size_t height,
                            unsigned int element_bytes) {
  FAKE_ENTER();
  if (pitch == nullptr || (element_bytes != 4 && element_bytes != 8 && element_bytes != 16))
    return CUDA_ERROR_INVALID_VALUE;
  *pitch = round_up(width, step);
  return allocate(out, *pitch * height);
}

CUresult cuMemAllocManaged(CUdeviceptr* out, std::size_t size, unsigned int flags) {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(check_request(out, size, context));
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  void* const bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = reinterpret_cast<CUdeviceptr>(bytes);
  add_allocation({Kind::managed, *out, size, static_cast<char*>(bytes), context->device, context});
  return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  FAKE_ENTER();
  if (address == 0) return CUDA_SUCCESS;
  FAKE_TRY(check_not_capturing());
  const Allocation* const block = allocation_at(address);
  if (block == nullptr || (block->kind != Kind::plain && block->kind != Kind::managed && block->kind != Kind::pooled)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (block->context != nullptr) wait_for_users_of(block->context);
  destroy_allocation(address);
  return CUDA_SUCCESS;
}

// The 32-bit ABI, which a 64-bit address space cannot serve.
CUresult cuMemAlloc(CUdeviceptr_v1* /*out*/, unsigned int /*size*/) { return CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuMemFree(CUdeviceptr_v1 /*address*/) { return CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuMemAllocAsync(CUdeviceptr* out, std::size_t size, CUstream stream) {
  FAKE_ENTER();
  return allocate_async(out, size, nullptr, stream, NullStream::legacy);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr* out, std::size_t size, CUstream stream) {
  FAKE_ENTER();
  return allocate_async(out, size, nullptr, stream, NullStream::per_thread);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, std::size_t size, CUmemoryPool pool, CUstream stream) {
  FAKE_ENTER();
  return allocate_async(out, size, pool, stream, NullStream::legacy);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr* out, std::size_t size, CUmemoryPool pool, CUstream stream) {
  FAKE_ENTER();
  return allocate_async(out, size, pool, stream, NullStream::per_thread);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  FAKE_ENTER();
  return free_async(address, stream, NullStream::legacy);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  FAKE_ENTER();
  return free_async(address, stream, NullStream::per_thread);
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  FAKE_ENTER();
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_NOT_SUPPORTED;
  FAKE_TRY(check_device(properties->location.id));
  *out = new CUmemPoolHandle_st{properties->location.id};
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  FAKE_ENTER();
  delete pool;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  FAKE_ENTER();
  CUcontext context = nullptr;
  FAKE_TRY(current_context(context));
  if (total != nullptr) *total = state().total_bytes;
  if (free != nullptr) *free = state().total_bytes - std::min(used_bytes(context->device), state().total_bytes);
  return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* shape) {
  FAKE_ENTER();
  return create_array(out, {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0});
}

CUresult cuArray3DCreate_v2(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  FAKE_ENTER();
  return create_array(out, *shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* out, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned int /*levels*/) {
  FAKE_ENTER();
  CUarray array = nullptr;
  FAKE_TRY(create_array(&array, *shape));
  *out = reinterpret_cast<CUmipmappedArray>(array);
  return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array) {
  FAKE_ENTER();
  return destroy_array(array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  FAKE_ENTER();
  return destroy_array(reinterpret_cast<CUarray>(array));
}
