// Seeded random call sequences give the same results and waits with the preload as without.
#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "test/gpu/gpu.hpp"

using namespace test;

namespace {

// Prints every result that does not depend on addresses, free memory or a rounded size.
class Walk {
 public:
  explicit Walk(unsigned seed) : random_(seed) { begin_life(); }

  void step() {
    Slot& slot = slots_[pick(slots_.size())];
    switch (pick(slot.address == 0 ? 3 : 12)) {
      case 0:
        return change_surroundings();
      case 1:
      case 2:
        return slot.address == 0 ? allocate(slot) : write_and_read(slot);
      case 3:
        return say("interior free", cuMemFree(slot.address + 8));
      case 4:
        return share(slot);
      case 5:
        return say("look", look(slot.address + slot.size - 1));
      default:
        return free(slot);
    }
  }

 private:
  struct Slot {
    CUdeviceptr address = 0;
    std::size_t size = 0;
    CUcontext context = nullptr;
    bool is_plain = false;
  };

  std::size_t pick(std::size_t choices) { return random_() % choices; }
  static void say(const char* what, long result) { std::printf("%s %ld\n", what, result); }

  void begin_life() {
    primary_ = current_ = use_device();
    stream_ = new_stream();
  }

  void forget(CUcontext context) {
    for (Slot& slot : slots_) slot = slot.context == context ? Slot{} : slot;
  }

  void allocate(Slot& slot) {
    constexpr std::array<std::size_t, 6> scales = {500, 4 * KiB, 300 * KiB, MiB, 3 * MiB, 17 * MiB};
    const std::size_t scale = scales[pick(scales.size())], kind = pick(is_capturing_ ? 6 : 8);
    slot = {0, scale + pick(scale / 8), kind == 7 ? nullptr : current_, kind < 6};
    std::size_t pitch = 0;
    const CUresult result = kind == 7   ? cuMemAllocAsync(&slot.address, slot.size, stream_)
                            : kind == 6 ? cuMemAllocManaged(&slot.address, slot.size, CU_MEM_ATTACH_GLOBAL)
                            : kind == 5 ? cuMemAllocPitch(&slot.address, &pitch, slot.size, 1, 4)
                                        : cuMemAlloc(&slot.address, slot.size);
    say("allocate", result);
    if (result != CUDA_SUCCESS) slot = {};
    if (result == CUDA_SUCCESS && kind == 7) CU(cuStreamSynchronize(stream_));
    if (result == CUDA_SUCCESS) say("pitch", static_cast<long>(pitch));
    say("overlaps", std::ranges::count_if(slots_, [&](const Slot& other) {
          return &other != &slot && other.address < slot.address + slot.size &&
                 slot.address < other.address + other.size;
        }));
  }

  void free(Slot& slot) {
    const bool is_async = slot.is_plain && slot.context == primary_ && !is_capturing_ && pick(5) == 0;
    const CUresult result = is_async ? cuMemFreeAsync(slot.address, stream_) : cuMemFree(slot.address);
    say("free", result);
    if (result != CUDA_SUCCESS) return;
    if (is_async) CU(cuStreamSynchronize(stream_));
    if (pick(3) == 0) say("second free", cuMemFree(slot.address));
    if (pick(3) == 0) say("look at freed", look(slot.address + slot.size / 2));
    if (pick(5) == 0 && slot.is_plain) share(slot);
    slot = {};
  }

  static long look(CUdeviceptr address) {
    CUmemorytype type{};
    const CUresult range = cuMemGetAddressRange(nullptr, nullptr, address);
    return range * 1'000'000L + cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) * 10L + type;
  }

  void share(const Slot& slot) {
    unsigned long long id = 0;
    CUipcMemHandle handle{};
    if (pick(2) == 0) return say("IPC", cuIpcGetMemHandle(&handle, slot.address));
    say("buffer ID", cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, slot.address));
    say("is new", static_cast<long>(buffer_ids_.insert(id).second));
  }

  void write_and_read(const Slot& slot) {
    if (is_capturing_ || current_ == nullptr) return;
    const auto value = static_cast<unsigned char>(pick(256));
    say("write", cuMemsetD8(slot.address + slot.size - 1, value, 1));
    say("read", first_byte(slot.address + slot.size - 1));
  }

  void change_surroundings() {
    const std::size_t choice = pick(40);
    CUgraph graph = nullptr;
    if (is_capturing_) {
      say("end capture", cuStreamEndCapture(stream_, &graph));
      is_capturing_ = false;
    } else if (choice < 3 && current_ == primary_) {
      say("begin capture", cuStreamBeginCapture(stream_, static_cast<CUstreamCaptureMode>(choice)));
      is_capturing_ = true;
    } else if (choice == 3) {
      say("reset", cuDevicePrimaryCtxReset(0));
      forget(primary_);
      begin_life();
    } else if (choice == 4 && second_ != nullptr) {
      say("destroy", cuCtxDestroy(second_));
      forget(std::exchange(second_, nullptr));
      CU(cuCtxSetCurrent(current_ = primary_));
    } else if (choice < 8) {
      CU(cuCtxSetCurrent(nullptr));
      if (second_ == nullptr) second_ = create_context(0);
      CU(cuCtxSetCurrent(current_ = choice == 7 ? nullptr : second_));
    } else {
      CU(cuCtxSetCurrent(current_ = primary_));
    }
  }

  std::mt19937 random_;
  std::array<Slot, 12> slots_{};
  std::set<unsigned long long> buffer_ids_;
  CUcontext primary_ = nullptr, second_ = nullptr, current_ = nullptr;
  CUstream stream_ = nullptr;
  bool is_capturing_ = false;
};

}  // namespace

HELPER(random_walk) {
  Walk walk(static_cast<unsigned>(std::stoul(arguments().at(0))));
  const auto waits = [] { return is_test_driver() ? fake_cuda_calls("waits") : 0; };
  for (int i = 0; i < 2500; ++i) {
    const long before = waits();
    walk.step();
    std::puts(waits() != before ? "waited" : "did not wait");
  }
  if (is_preloaded() && option("POLICY") != "off") CHECK_LE(20, statistics(HUGEFIRST_DEVICE).cache_hits);
}

SCENARIO(random_call_sequences_cannot_tell, {"bare"}) {
  use_device();
  const Settings settings =
      each_policy() + "DEVICE_CACHE=8M" + "DEVICE_LIMIT=2G" + ("HOOKS=" + built("test/watcher.so"));
  // Resets and new contexts take a real driver a third of a second each.
  for (std::size_t seed = 0; seed < (is_test_driver() ? 40 : 3); ++seed) {
    const Outcome bare = run_helper("random_walk", "bare", {std::to_string(seed)});
    const Outcome preloaded = run_helper("random_walk", settings[seed * 3 % settings.size()], {std::to_string(seed)});
    CHECK_EQ(bare.err + preloaded.err, "");
    const Words expected = split(bare.out, "\n"), got = split(preloaded.out, "\n");
    CHECK(bare.status == 0 && expected.size() > 1500 && got.size() == expected.size());
    for (std::size_t line = 0; line < expected.size(); ++line) {
      const std::string where = "seed " + std::to_string(seed) + ", line " + std::to_string(line) + ": ";
      CHECK_EQ(where + got[line], where + expected[line]);
    }
  }
}

// Each thread keeps within its part of the device, less the quarter that rounding may add.
SCENARIO(random_threads_that_fit_together_are_never_refused,
         {"bare & FAKE_CUDA_MIB=256", "FAKE_CUDA_MIB=256 & DEVICE_CACHE=100%", "DEVICE_LIMIT=256M & DEVICE_CACHE=1G",
          "DEVICE_LIMIT=256M & DEVICE_CACHE=1G & DEVICE_GROUP=random" + std::to_string(getpid())}) {
  CUcontext context = use_device();
  std::vector<std::jthread> threads;
  for (unsigned seed = 1; seed <= 4; ++seed) {
    threads.emplace_back([=] {
      CU(cuCtxSetCurrent(context));
      CUstream stream = new_stream();
      std::minstd_rand random(seed);
      for (int i = 0; i < 1500; ++i) {
        const std::size_t size = 1 + random() % (48 * MiB);
        const bool is_async = random() % 4 == 0;
        CUdeviceptr block = 0;
        CU(is_async ? cuMemAllocAsync(&block, size, stream) : cuMemAlloc(&block, size));
        if (random() % 8 == 0)
          CU(cuLaunchHostFunc(
              stream, [](void*) { usleep(200); }, nullptr));
        CU(cuMemFree(block));
      }
    });
  }
}
