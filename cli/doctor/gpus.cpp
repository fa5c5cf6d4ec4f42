// The numbers and the struct are part of the driver's ABI, so that a build without cuda.h can look at GPUs too.
#include <filesystem>

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"

namespace hf::cli {
namespace {

constexpr int no_device_error = 100, rdma_attribute = 116, dmabuf_attribute = 124;

struct PinnedOnDevice {
  int type = 1, handle_types = 0, location_type = 1, ordinal = 0;
  std::array<std::uint64_t, 2> rest{};
};

// This takes a context for a moment, whose own memory a program would lose as well.
std::optional<std::size_t> free_bytes_on(void* driver, int device) {
  void* context = nullptr;
  std::size_t free = 0, total = 0;
  if (call_in(driver, "cuDevicePrimaryCtxRetain", &context, device) != 0) return std::nullopt;
  const bool is_known =
      call_in(driver, "cuCtxSetCurrent", context) == 0 && call_in(driver, "cuMemGetInfo_v2", &free, &total) == 0;
  call_in(driver, "cuDevicePrimaryCtxRelease_v2", device);
  return is_known ? std::optional(free) : std::nullopt;
}

void examine_gpu(Findings& findings, const Config& config, void* driver, int device, int count) {
  std::array<char, 256> name{};
  std::size_t total = 0, least = 0, recommended = 0;
  int has_rdma = 0, has_dmabuf = 0;
  const PinnedOnDevice properties{.ordinal = device};
  call_in(driver, "cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  call_in(driver, "cuDeviceTotalMem_v2", &total, device);
  call_in(driver, "cuMemGetAllocationGranularity", &least, &properties, 0);
  call_in(driver, "cuMemGetAllocationGranularity", &recommended, &properties, 1);
  call_in(driver, "cuDeviceGetAttribute", &has_rdma, rdma_attribute, device);
  call_in(driver, "cuDeviceGetAttribute", &has_dmabuf, dmabuf_attribute, device);
  std::vector<int> peers;
  for (int other = 0, can = 0; other < count; ++other) {
    if (other != device && call_in(driver, "cuDeviceCanAccessPeer", &can, device, other) == 0 && can != 0)
      peers.push_back(other);
  }
  const auto free = free_bytes_on(driver, device);
  const std::size_t reserved = config.device_reserve.of(total);
  const std::size_t usable = std::min(saturating_minus(free.value_or(0), reserved), config.device_limit.of(total));
  findings.document["gpus"].push_back({{"device", device},
                                       {"name", name.data()},
                                       {"total_bytes", total},
                                       {"free_bytes", free.value_or(0)},
                                       {"reserved_bytes", reserved},
                                       {"usable_bytes", usable},
                                       {"min_granularity_bytes", least},
                                       {"recommended_granularity_bytes", recommended},
                                       {"peers", peers},
                                       {"supports_rdma", has_rdma != 0},
                                       {"supports_dmabuf", has_dmabuf != 0}});
  const std::string label = fmt::format("GPU {}", device);
  findings.add(label, Health::ok,
               fmt::format("{}, {}; granularity {}, {} recommended", name.data(), bytes_text(total), bytes_text(least),
                           bytes_text(recommended)));
  findings.add(label, free ? Health::ok : Health::problem,
               free ? fmt::format("{} usable; {} held by the driver and other processes, {} reserved",
                                  bytes_text(usable), bytes_text(saturating_minus(total, *free)), bytes_text(reserved))
                    : "it refuses a context: it is full, or another process has it exclusively",
               "nvidia-smi");
  if (count > 1) {
    findings.add(label, std::ssize(peers) == count - 1 ? Health::ok : Health::note,
                 peers.empty() ? "reaches no other GPU" : fmt::format("reaches GPU {}", fmt::join(peers, ", ")),
                 "nvidia-smi topo -p2p r");
  }
  const bool has_peermem = std::filesystem::exists("/sys/module/nvidia_peermem");
  if (has_rdma == 0) return findings.add(label, Health::note, "no GPUDirect RDMA");
  findings.add(
      label, has_dmabuf != 0 || has_peermem ? Health::ok : Health::note,
      has_dmabuf != 0 ? "GPUDirect RDMA, with dma-buf" : "GPUDirect RDMA, with no dma-buf, so it needs nvidia-peermem",
      "sudo modprobe nvidia-peermem");
}

}  // namespace

void examine_gpus(Findings& findings, const Config& config) {
  findings.document["driver"] = nullptr;
  findings.document["gpus"] = nlohmann::ordered_json::array();
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) {
    const bool has_module = std::filesystem::exists("/proc/driver/nvidia/version");
    return findings.add(
        "CUDA driver", has_module ? Health::problem : Health::note,
        has_module ? "the kernel has it, but libcuda.so.1 cannot be loaded" : "none; host memory needs no GPU",
        has_module ? "sudo ldconfig" : "");
  }
  int version = 0, count = 0;
  call_in(driver, "cuDriverGetVersion", &version);
  const int error = call_in(driver, "cuInit", 0U);
  findings.document["driver"] = {{"cuda_version", version}, {"init_error", error}};
  const std::string title = fmt::format("for CUDA {}.{}", version / 1000, version % 1000 / 10);
  if (error == no_device_error)
    return findings.add("CUDA driver", Health::note, title + ", with no GPU in sight",
                        std::getenv("CUDA_VISIBLE_DEVICES") != nullptr ? "unset CUDA_VISIBLE_DEVICES" : "");
  if (error != 0)
    return findings.add("CUDA driver", Health::problem, fmt::format("{}; cuInit gives error {}", title, error),
                        "sudo nvidia-modprobe -u -c 0");
  findings.add("CUDA driver", version >= 12000 ? Health::ok : Health::note,
               title + (version >= 12000 ? "" : "; the caches need 12.0"));
  if (!HUGEFIRST_WITH_CUDA) {
    findings.add("CUDA driver", Health::problem, "this build is host-only, and leaves GPU memory alone",
                 "CUDA_HOME=/usr/local/cuda cmake --preset default --fresh && cmake --build build");
  }
  call_in(driver, "cuDeviceGetCount", &count);
  for (int device = 0; device < count; ++device) examine_gpu(findings, config, driver, device, count);
}

}  // namespace hf::cli
