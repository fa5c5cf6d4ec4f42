// The three ways in which programs find the driver's functions. Under huge_only, the driver tells if a call was ours.
#include <sys/mman.h>

#include <cstring>

#include "test/gpu/gpu.hpp"
#include "test/harness/machine_code.hpp"

using namespace test;

namespace {

using Allocate = CUresult(CUdeviceptr*, std::size_t);
using ResolveOld = CUresult(const char*, void**, int, cuuint64_t);
using Resolve = CUresult(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);

template <class Function>
Function* by_dlsym(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL), symbol));
}

template <class Function = void>
Function* resolved(const char* name, int version, cuuint64_t flags = 0, Resolve* resolve = cuGetProcAddress) {
  void* function = &function;
  CU(resolve(name, &function, version, flags, nullptr));
  return reinterpret_cast<Function*>(function);
}

void check_is_caught(Allocate* allocate) {
  CUdeviceptr address = 0;
  CU(allocate(&address, 1000));
  CHECK_EQ(size_of(address), is_preloaded() ? 2 * MiB : 1000);
}

}  // namespace

SCENARIO(calls_are_caught_by_every_route, {"bare", "DEVICE_POLICY=huge_only"}) {
  use_device();
  check_is_caught(cuMemAlloc);
  check_is_caught(by_dlsym<Allocate>("cuMemAlloc_v2"));
  check_is_caught(reinterpret_cast<Allocate*>(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2")));
  check_is_caught(resolved<Allocate>("cuMemAlloc", 12000));

  // What the static runtime does.
  auto* const first = by_dlsym<Resolve>("cuGetProcAddress_v2");
  void* function = nullptr;
  first("", &function, 0, 0, nullptr);
  CHECK(function == nullptr);
  check_is_caught(resolved<Allocate>("cuMemAlloc", 3020, 0, resolved<Resolve>("cuGetProcAddress", 12000, 0, first)));
  CU(resolved<ResolveOld>("cuGetProcAddress", 11030, 0, first)("cuMemAlloc", &function, 3020, 0));
  check_is_caught(reinterpret_cast<Allocate*>(function));
}

SCENARIO(the_resolver_keeps_versions_and_stream_variants_apart, {"bare", ""}) {
  use_device();
  struct Answer {
    const char* name;
    int version;
    cuuint64_t flags;
    const char* symbol;
  };
  for (const Answer& answer : {Answer{"cuMemAlloc", 2000, 0, "cuMemAlloc"},
                               {"cuMemAlloc", 3020, 2, "cuMemAlloc_v2"},
                               {"cuMemHostRegister", 4000, 0, "cuMemHostRegister"},
                               {"cuMemHostRegister", 6050, 0, "cuMemHostRegister_v2"},
                               {"cuMemAllocAsync", 11020, 0, "cuMemAllocAsync"},
                               {"cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz"},
                               {"cuStreamBeginCapture", 10000, 2, "cuStreamBeginCapture_ptsz"},
                               {"cuStreamBeginCapture", 10010, 2, "cuStreamBeginCapture_v2_ptsz"},
                               {"cuDevicePrimaryCtxReset", 11000, 0, "cuDevicePrimaryCtxReset_v2"},
                               {"cuCtxSynchronize", 2000, 0, "cuCtxSynchronize"},
                               {"cuMemcpyHtoD", 10000, 2, "cuMemcpyHtoD_v2_ptds"}}) {
    CHECK(resolved(answer.name, answer.version, answer.flags) == by_dlsym<void>(answer.symbol));
  }
  CHECK(resolved("cuMemAlloc", 2000) == behind_the_preload<void>("cuMemAlloc"));
  CHECK(resolved("cuGetExportTable", 12000) == behind_the_preload<void>("cuGetExportTable"));
  CHECK(resolved("cuMemAlloc_v2", 12000) == nullptr && resolved("cuMemAllocAsync", 2000) == nullptr);
  void* function = nullptr;
  CHECK_EQ(cuGetProcAddress("cuMemAlloc", &function, 99'000, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

SCENARIO(per_thread_stream_calls_are_counted_and_keep_their_stream, {""}) {
  use_device();
  static void* seen_stream;
  hugefirst_hook hook = make_hook(
      HUGEFIRST_DEVICE, 0, [](void*, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
        seen_stream = request->stream;
        return hugefirst_next_allocate(next, request, block);
      });
  hook.flags = HUGEFIRST_HOOK_ALL_CALLS;
  add(hook);
  CUdeviceptr address = 0;
  CU(resolved<decltype(cuMemAllocAsync)>("cuMemAllocAsync", 11020, 2)(&address, MiB, nullptr));
  CHECK(seen_stream == CU_STREAM_PER_THREAD && statistics(HUGEFIRST_DEVICE).live_bytes == MiB);
  CU(resolved<decltype(cuMemFreeAsync)>("cuMemFreeAsync", 11020, 2)(address, nullptr));
  CHECK_EQ(statistics(HUGEFIRST_DEVICE).live_bytes, 0);
  if (is_test_driver()) CHECK(fake_cuda_calls("cuMemAllocAsync_ptsz") == 1 && fake_cuda_calls("cuMemAllocAsync") == 0);
}

SCENARIO(an_older_driver_works_and_lacks_what_it_lacks, {"bare"}) {
  need_test_driver();
  const Outcome outcome =
      run_helper("on_an_older_driver", "DEVICE_POLICY=huge_only & +LD_LIBRARY_PATH=" + built("fake-cuda/old"));
  CHECK_EQ(outcome.err + outcome.out, "done");
  CHECK_HAS(
      run_helper("on_an_older_driver", "DEVICE_POLICY=huge_only & STATS=1 & +LD_LIBRARY_PATH=" + built("fake-cuda/old"))
          .err,
      "they need a driver for CUDA 12");
}

HELPER(on_an_older_driver) {
  use_device();
  CHECK(by_dlsym<void>("cuGetProcAddress_v2") == nullptr && dlsym(RTLD_DEFAULT, "cuGetProcAddress_v2") == nullptr);
  CHECK_HAS(dlerror(), "cuGetProcAddress_v2");
  void* function = nullptr;
  CU(by_dlsym<ResolveOld>("cuGetProcAddress")("cuMemAlloc", &function, 11030, 0));
  check_is_caught(reinterpret_cast<Allocate*>(function));
  hugefirst_dmabuf dmabuf{};
  CHECK_EQ(hugefirst_export_dmabuf(as_pointer(device_block(MiB)), MiB, &dmabuf, sizeof dmabuf),
           HUGEFIRST_ERROR_DMABUF_UNSUPPORTED);
  CU(cuDevicePrimaryCtxReset(0));
  CHECK_EQ(statistics(HUGEFIRST_DEVICE).live_bytes, 0);
  std::printf("done");
}

// The real runtime needs the driver's private tables, so on the test driver it gets only as far as resolving.
SCENARIO(a_program_with_a_static_runtime_is_caught, {"bare"}) {
  const std::string program = built("test/thrust_loop");
  if (!WITH_THRUST_LOOP) skip("it needs nvcc at build time, and a native build with the command");
  use_device();
  const TemporaryFolder folder;
  const Outcome outcome = run({program, "3"}, "STATS=" + folder / "stats.json"), bare = run({program, "3"}, "bare");
  const std::string json = read_file(folder / "stats.json");
  const auto device_count = [&](const std::string& key) {
    return std::stoul(json.substr(json.find('"' + key + "\": ", json.find("\"device\"")) + key.size() + 4));
  };
  CHECK(outcome.status == bare.status && outcome.out == bare.out);
  CHECK_LE(20, device_count("redirected_lookups"));
  if (!is_test_driver())
    CHECK(outcome.status == 0 && device_count("allocations") >= 18 && device_count("cache_hits") != 0);
}

SCENARIO(another_interposer_works_before_us_and_after, {"bare"}) {
  use_device();
  const std::string ours = built("lib/libhugefirst.so"), keeper = built("test/quota_keeper.so");
  for (const std::string& preload : {ours + ':' + keeper, keeper + ':' + ours}) {
    for (const char* const route : {"next", "handle", "resolver"}) {
      const Outcome outcome = run_helper(
          "under_a_quota", "bare & DEVICE_POLICY=huge_only & +LD_PRELOAD=" + preload + " & +KEEPER_ROUTE=" + route);
      CHECK_EQ(outcome.err + outcome.out, "done");
    }
  }
}

HELPER(under_a_quota) {
  use_device();
  check_is_caught(cuMemAlloc);
  CUdeviceptr address = 0;
  CHECK_EQ(cuMemAlloc(&address, 512 * MiB), CUDA_ERROR_OUT_OF_MEMORY);
  std::printf("done");
}

SCENARIO(others_things_with_the_drivers_names_stay_theirs, {"bare"}) {
  use_device();
  for (const std::string kind : {"variables", "stub", "weak", "hooked"}) {
    const std::string opener = built("test/namesake_opener"), library = built("test/libnamesake_" + kind + ".so");
    for (const Words& command : {Words{built("test/links_" + kind)}, Words{opener, library, show(RTLD_LAZY)},
                                 Words{opener, library, show(RTLD_NOW | RTLD_GLOBAL)}}) {
      for (const char* const settings : {"bare", "ENABLED=0", "DEVICE_POLICY=huge_only & DEVICE_CACHE=8M"}) {
        const Outcome outcome = run(command, settings);
        CHECK_EQ(kind + outcome.err + outcome.out, kind + show(*settings == 'D' ? 2 * MiB : 1000));
      }
    }
  }
}

SCENARIO(each_export_starts_with_instructions_that_ucx_can_move, {""}) {
  if (hf::arch::elf_machine != EM_X86_64) skip("it knows only x86-64's instructions");
  use_device();
  for (const char* const name : {"cuMemAlloc_v2", "cuMemAllocPitch_v2", "cuMemFree_v2", "cuMemFreeAsync", "cuMemMap"}) {
    constexpr unsigned char move_to_eax = 0xb8;
    const auto* const code = by_dlsym<unsigned char>(name);
    CHECK(code[0] == move_to_eax && code[5] == move_to_eax && code[10] == move_to_eax);
  }
}

// UCX overwrites the start of the function that dlsym gives it with a jump to its own.
SCENARIO(a_neighbour_may_patch_our_functions, {"DEVICE_POLICY=huge_only"}) {
  use_device();
  using Patch = decltype(jump_to(nullptr));
  static Patch saved;
  static int calls;
  static auto* const ours = by_dlsym<Allocate>("cuMemAlloc_v2");
  static const auto swap_code = [] {
    std::swap(saved, *reinterpret_cast<Patch*>(ours));
    __builtin___clear_cache(reinterpret_cast<char*>(ours), reinterpret_cast<char*>(ours) + sizeof saved);
  };
  Allocate* const theirs = [](CUdeviceptr* address, std::size_t size) {
    ++calls;
    swap_code();
    const CUresult result = opaque(ours)(address, size);
    swap_code();
    return result;
  };
  saved = jump_to(reinterpret_cast<const void*>(theirs));
  CHECK_EQ(mprotect(as_pointer(reinterpret_cast<CUdeviceptr>(ours) / page_size * page_size), 2 * page_size,
                    PROT_READ | PROT_WRITE | PROT_EXEC),
           0);
  swap_code();
  check_is_caught(cuMemAlloc);
  check_is_caught(resolved<Allocate>("cuMemAlloc", 12000));
  CU(cuMemFree(device_block(MiB)));
  CHECK_EQ(calls, 3);
}
