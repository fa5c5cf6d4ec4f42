// The structs and numbers are part of NVML's ABI, so the build needs no nvml.h.
#include "shim/cuda/nvml.hpp"

#include "gpu/cuda/driver.hpp"
#include "os/ledger.hpp"
#include "os/syscall.hpp"
#include "runtime/config.hpp"
#include "shim/libc/next.hpp"
#include "shim/start.hpp"

extern "C" {
HUGEFIRST_API int nvmlDeviceGetMemoryInfo(void* device, void* memory);
HUGEFIRST_API int nvmlDeviceGetMemoryInfo_v2(void* device, void* memory);
}

namespace hf::nvml {
namespace {

constexpr int function_not_found = 13;
constexpr std::string_view first_name = "nvmlDeviceGetMemoryInfo", second_name = "nvmlDeviceGetMemoryInfo_v2";

struct FirstMemory {
  std::uint64_t total, free, used;
};

struct SecondMemory {
  unsigned int version;
  std::uint64_t total, reserved, free, used;
};

template <class... Parameters>
DriverFunction<CUresult(Parameters...)> function_named(const char* name) noexcept {
  const os::SavedErrno saved;
  DriverFunction<CUresult(Parameters...)> function;
  if (void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD)) function.find(library, name);
  dlerror();
  return function;
}

ledger::Totals totals_on(void* device) noexcept {
  std::array<char, 96> uuid{};
  Text<ledger::max_path_bytes> path;
  if (function_named<void*, char*, unsigned int>("nvmlDeviceGetUUID")(device, uuid.data(), uuid.size() - 1) != 0 ||
      ledger::find_folder(path, ledger::IfMissing::fail) != 0) {
    return {};
  }
  path('/');
  // After "GPU-" or "MIG-".
  for (std::string_view rest = after(uuid.data(), 4); !rest.empty();) path(take_until(rest, "-"));
  return ledger::look(path('-', config.device_group).c_str()).value_or(ledger::Totals{});
}

// What the group could have and other jobs have taken counts as reserved, which the first struct adds to what is used.
template <class Memory>
int query(std::string_view name, void* device, void* out) noexcept {
  const auto real = function_named<void*, void*>(name.data());
  if (real.address == nullptr) return function_not_found;
  const int result = real(device, out);
  if (result != 0 || !ensure_started() || config.device_group.empty()) return result;
  Memory& memory = *static_cast<Memory*>(out);
  const ledger::Totals group = totals_on(device);
  const std::size_t limit = std::min(group.limit_bytes, config.device_limit.of(memory.total));
  if (limit == unlimited) return result;
  const std::size_t reserve = config.device_reserve.of(memory.total);
  memory.total = std::min<std::uint64_t>(memory.total, limit);
  memory.used = std::min<std::uint64_t>(memory.total, group.live_bytes());
  memory.free =
      std::min<std::uint64_t>(saturating_minus(memory.free + group.cached_bytes, reserve), memory.total - memory.used);
  if constexpr (requires { memory.reserved; }) {
    memory.reserved = memory.total - memory.used - memory.free;
  } else {
    memory.used = memory.total - memory.free;
  }
  return result;
}

// The library is looked for first, so that dlerror ends up telling of the real lookup.
void* find_symbol(void* handle, const char* name) noexcept {
  void* const ours = reinterpret_cast<void*>(name == first_name ? nvmlDeviceGetMemoryInfo : nvmlDeviceGetMemoryInfo_v2);
  const auto real = function_named<void*, void*>(name);
  void* const found = next::dlsym.get()(handle, name);
  // Our export must not make a missing library look present.
  if (real.address == nullptr) return found == ours ? loader::symbol(RTLD_NEXT, name) : found;
  const bool is_real = found == reinterpret_cast<void*>(real.address);
  return is_real && ensure_started() && !config.device_group.empty() ? ours : found;
}

}  // namespace

void* dlsym_for(const char* name) noexcept {
  return name[0] == 'n' && (name == first_name || name == second_name) ? reinterpret_cast<void*>(&find_symbol)
                                                                       : nullptr;
}

}  // namespace hf::nvml

int nvmlDeviceGetMemoryInfo(void* device, void* memory) {
  return hf::nvml::query<hf::nvml::FirstMemory>(hf::nvml::first_name, device, memory);
}

int nvmlDeviceGetMemoryInfo_v2(void* device, void* memory) {
  return hf::nvml::query<hf::nvml::SecondMemory>(hf::nvml::second_name, device, memory);
}
