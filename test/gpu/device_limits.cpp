// DEVICE_LIMIT and DEVICE_RESERVE, over every way to get device memory.
#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

// Gets this many bytes, and on success says how to give them back.
using Undo = std::function<CUresult()>;
using Way = CUresult (*)(std::size_t size, Undo& undo);

CUDA_ARRAY3D_DESCRIPTOR shape_of(std::size_t size) { return {4096, size / (4096 * 16), 0, CU_AD_FORMAT_FLOAT, 4, 0}; }

CUresult free_later(CUresult result, CUdeviceptr address, Undo& undo) {
  undo = [=] { return cuMemFree(address); };
  return result;
}

const std::vector<Way> ways = {[](std::size_t size, Undo& undo) {
                                 CUdeviceptr address = 0;
                                 const CUresult result = cuMemAlloc(&address, size);
                                 return free_later(result, address, undo);
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUdeviceptr address = 0;
                                 std::size_t pitch = 0;
                                 const CUresult result = cuMemAllocPitch(&address, &pitch, 4000, size / 4096, 4);
                                 return free_later(result, address, undo);
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUdeviceptr address = 0;
                                 const CUresult result = cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL);
                                 return free_later(result, address, undo);
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUdeviceptr address = 0;
                                 const CUresult result = cuMemAllocAsync(&address, size, nullptr);
                                 undo = [=] { return cuMemFreeAsync(address, nullptr); };
                                 return result;
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUdeviceptr address = 0;
                                 CUmemoryPool pool = nullptr;
                                 CU(cuDeviceGetDefaultMemPool(&pool, 0));
                                 const CUresult result = cuMemAllocFromPoolAsync(&address, size, pool, new_stream());
                                 return free_later(result, address, undo);
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUmemGenericAllocationHandle handle = 0;
                                 const CUmemAllocationProp properties = on_device();
                                 const CUresult result = cuMemCreate(&handle, size, &properties, 0);
                                 undo = [=] { return cuMemRelease(handle); };
                                 return result;
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUarray array = nullptr;
                                 const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(size);
                                 const CUresult result = cuArray3DCreate(&array, &shape);
                                 undo = [=] { return cuArrayDestroy(array); };
                                 return result;
                               },
                               [](std::size_t size, Undo& undo) {
                                 CUmipmappedArray array = nullptr;
                                 const CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(size);
                                 const CUresult result = cuMipmappedArrayCreate(&array, &shape, 1);
                                 undo = [=] { return cuMipmappedArrayDestroy(array); };
                                 return result;
                               }};

}  // namespace

SCENARIO(every_way_to_device_memory_meets_the_limit,
         {"DEVICE_LIMIT=1G", "DEVICE_LIMIT=1G & POLICY=off", "DEVICE_LIMIT=1G & DEVICE_CACHE=1G"}) {
  use_device();
  const std::string message = standard_error_of([] {
    for (const Way holder : ways) {
      Undo undo_holder, undo;
      CU(holder(600 * MiB, undo_holder));
      CHECK_EQ(free_bytes(), 424 * MiB);
      for (const Way way : ways) {
        CHECK_EQ(way(426 * MiB, undo), CUDA_ERROR_OUT_OF_MEMORY);
        CU(way(424 * MiB, undo));
        CU(undo());
      }
      CU(undo_holder());
      CHECK_EQ(free_bytes(), GiB);
    }
  });
  CHECK_EQ(message, "hugefirst: HUGEFIRST_DEVICE_LIMIT refused 426 MiB on GPU 0: 600 MiB of 1 GiB are in use\n");
  CHECK_EQ(statistics(HUGEFIRST_DEVICE).failures, ways.size() * ways.size());
}

SCENARIO(the_limit_is_the_total_that_programs_see, {"DEVICE_LIMIT=25%"}) {
  use_device();
  std::size_t real_total = 0, total = 0, by_device = 0, free = 0;
  CU(behind_the_preload<decltype(cuDeviceTotalMem)>("cuDeviceTotalMem_v2")(&real_total, 0));
  CU(cuMemGetInfo(&free, &total));
  CU(cuDeviceTotalMem(&by_device, 0));
  CHECK(total == real_total / 4 && by_device == total && free == total);
  const hugefirst_limits found = limits(0);
  CHECK(found.device_total_bytes == real_total && found.device_usable_bytes == total &&
        found.device_reserved_bytes == 0);
  CHECK(found.device_page_bytes == 2 * MiB && found.device_p2p_page_bytes == 64 * KiB &&
        found.device_min_granularity_bytes == 2 * MiB);
  CHECK_EQ(found.device_supports_rdma, device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED));
  if (is_test_driver()) CHECK(found.device_peers == 0b10 && limits(1).device_peers == 0b01);
  hugefirst_limits none{};
  CHECK_EQ(hugefirst_query_limits(63, &none, sizeof none), HUGEFIRST_ERROR_INVALID_ARGUMENT);
}

SCENARIO(cached_blocks_give_way_to_the_limit, {"DEVICE_LIMIT=1G & DEVICE_CACHE=1G"}) {
  use_device();
  const std::size_t before = really_free_bytes();
  CU(cuMemFree(device_block(512 * MiB)));
  CHECK_EQ(before - really_free_bytes(), 512 * MiB);
  device_block(768 * MiB);
  CHECK_EQ(before - really_free_bytes(), 768 * MiB);
}

SCENARIO(each_gpu_has_its_own_limit, {"DEVICE_LIMIT=100M"}) {
  use_device(0);
  CUstream on_first = new_stream();
  device_block(80 * MiB);
  use_device(1);
  device_block(10 * MiB);
  CUdeviceptr address = 0;
  CHECK_HAS(
      standard_error_of([&] { CHECK_EQ(cuMemAllocAsync(&address, 50 * MiB, on_first), CUDA_ERROR_OUT_OF_MEMORY); }),
      "GPU 0");
  device_block(90 * MiB);
}

SCENARIO(the_reserve_stays_free_whoever_took_the_rest, {"DEVICE_RESERVE=1G"}) {
  use_device();
  CUdeviceptr others = 0, address = 0;
  CU(behind_the_preload<decltype(cuMemAlloc)>("cuMemAlloc_v2")(&others, 500 * MiB));
  CHECK_EQ(free_bytes(), really_free_bytes() - GiB);
  CU(cuMemFree(device_block(20 * MiB)));
  device_block(free_bytes() / (2 * MiB) * (2 * MiB));
  const std::string message = standard_error_of([&] {
    Undo undo;
    for (const Way way : ways) CHECK_EQ(way(4 * MiB, undo), CUDA_ERROR_OUT_OF_MEMORY);
  });
  CHECK_HAS(message, "HUGEFIRST_DEVICE_RESERVE refused 4 MiB on GPU 0: ");
  CHECK(split(message, "\n").size() == 1 && really_free_bytes() >= GiB);
  CU(cuMemFree(others));
  CU(cuMemAlloc(&address, 400 * MiB));
}

SCENARIO(ten_thousand_async_pairs_end_at_zero, {"DEVICE_LIMIT=64M"}) {
  use_device();
  CUstream stream = new_stream();
  for (std::size_t i = 0; i < 10'000; ++i) {
    CUdeviceptr address = 0;
    CU(cuMemAllocAsync(&address, 1 + i * 3000, stream));
    CU(cuMemFreeAsync(address, stream));
  }
  CHECK(free_bytes() == 64 * MiB && statistics(HUGEFIRST_DEVICE).live_bytes == 0);
}

SCENARIO(a_graphs_own_allocations_are_not_charged, {"DEVICE_LIMIT=64M"}) {
  use_device();
  CUstream stream = new_stream();
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CU(cuMemAllocAsync(&address, 10 * MiB, stream));
  CU(cuMemFreeAsync(address, stream));
  CU(cuMemAllocAsync(&address, 10 * MiB, stream));
  CU(cuStreamEndCapture(stream, &graph));
  CHECK_EQ(free_bytes(), 64 * MiB);
}

SCENARIO(virtual_memory_is_charged_until_its_last_reference_goes, {"DEVICE_LIMIT=64M"}) {
  CUcontext context = use_device();
  CU(cuCtxSetCurrent(nullptr));
  const CUmemAllocationProp properties = on_device();
  CUmemGenericAllocationHandle handle = 0;
  CU(cuMemCreate(&handle, 10 * MiB, &properties, 0));
  CHECK_EQ(limits(0).device_used_bytes, 10 * MiB);
  CU(cuMemRelease(handle));
  CU(cuCtxSetCurrent(context));

  const Mapped mapped = map_virtual(20 * MiB);
  CU(cuMemRelease(mapped.handle));
  CHECK_EQ(free_bytes(), 44 * MiB);
  CU(cuMemRetainAllocationHandle(&handle, as_pointer(mapped.address + MiB)));
  CU(cuMemUnmap(mapped.address, 20 * MiB));
  CHECK_EQ(free_bytes(), 44 * MiB);
  CU(cuMemRelease(handle));
  CHECK_EQ(free_bytes(), 64 * MiB);

  // CU_MEM_LOCATION_TYPE_HOST_NUMA, from CUDA 12.2. Not every machine has it.
  CUmemAllocationProp on_host = properties;
  on_host.location = {static_cast<CUmemLocationType>(3), 0};
  if (cuMemCreate(&handle, 128 * MiB, &on_host, 0) != CUDA_SUCCESS) CHECK(!is_test_driver());
  CHECK_EQ(free_bytes(), 64 * MiB);
}
