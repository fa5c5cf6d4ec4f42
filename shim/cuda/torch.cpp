#include "shim/cuda/torch.hpp"

#include <array>

#include "core/text.hpp"
#include "gpu/cuda/contexts.hpp"
#include "os/symbol_table.hpp"
#include "os/syscall.hpp"
#include "runtime/config.hpp"
#include "runtime/levels.hpp"
#include "shim/start.hpp"
#include "trace/recorder.hpp"

namespace hf::cuda::torch {
namespace {

static_assert(max_devices == levels::max_gpus);

// A c10::Device is passed in one register: a byte for its type, and then one for its index.
using Device = std::uint64_t;
using ReportUsage = void(void* block, std::int64_t change, std::size_t allocated, std::size_t reserved, Device);
using ReportShortage = void(std::int64_t size, std::size_t allocated, std::size_t reserved, Device);

constinit const void *report_usage = nullptr, *report_shortage = nullptr, *allocator_code = nullptr;

// Null for a device of another type.
std::optional<int> ordinal_of(Device device) noexcept {
  constexpr std::uint8_t cuda_type = 1;
  const int ordinal = static_cast<std::uint8_t>(device >> 8U);
  return static_cast<std::uint8_t>(device) == cuda_type && ordinal < max_devices ? std::optional(ordinal)
                                                                                 : std::nullopt;
}

// PyTorch's own function may throw, through these two.
void on_usage(void* block, std::int64_t change, std::size_t allocated, std::size_t reserved, Device device) {
  if (const auto ordinal = ordinal_of(device); ordinal && change != 0) {
    const os::SavedErrno saved;
    levels::note_tensors(*ordinal, allocated, reserved);
    change > 0 ? trace::note_tensor(allocator_code, *ordinal, static_cast<std::size_t>(change), block)
               : trace::note_tensor_release(block);
  }
  reinterpret_cast<ReportUsage*>(const_cast<void*>(report_usage))(block, change, allocated, reserved, device);
}

void on_shortage(std::int64_t size, std::size_t allocated, std::size_t reserved, Device device) {
  if (const auto ordinal = ordinal_of(device); ordinal && trace::is_on) {
    const os::SavedErrno saved;
    std::size_t free = 0, total = 0;
    // As the program sees it, within our limits.
    if (find_driver() && contexts::current().device == *ordinal) ::cuMemGetInfo_v2(&free, &total);
    trace::note_tensor_failure(allocator_code, *ordinal, static_cast<std::size_t>(size), {total, free});
  }
  reinterpret_cast<ReportShortage*>(const_cast<void*>(report_shortage))(size, allocated, reserved, device);
}

struct Listener {
  std::string_view name;  // It spells out the parameters, so a release that changes them is left alone.
  const void** original;
  const void* ours;
};

}  // namespace

void bind(const link_map& module) noexcept {
  if (!base_name(module.l_name).starts_with("libc10_cuda") || allocator_code != nullptr || !ensure_started() ||
      !config.is_enabled) {
    return;
  }
  allocator_code = module.l_ld;
  const std::array listeners = {Listener{"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", &report_usage,
                                         reinterpret_cast<const void*>(&on_usage)},
                                Listener{"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", &report_shortage,
                                         reinterpret_cast<const void*>(&on_shortage)}};
  const auto* const symbols = loader::dynamic_table<const Elf64_Sym>(module, DT_SYMTAB);
  const auto* const names = loader::dynamic_table<const char>(module, DT_STRTAB);
  for (const Listener& listener : listeners) {
    // Another preload may be listening too.
    const void* const global = loader::symbol(RTLD_DEFAULT, listener.name.data());
    dlerror();
    *listener.original = global != nullptr ? global : loader::find_among_dependencies(module, listener.name);
    if (*listener.original == nullptr) return;
    for (const loader::Imports kind : {loader::Imports::addresses, loader::Imports::calls}) {
      for (const Elf64_Rela& import : loader::imports_of(module, kind)) {
        if (names + symbols[ELF64_R_SYM(import.r_info)].st_name == listener.name)
          loader::set_import(module, import, listener.ours);
      }
    }
  }
}

}  // namespace hf::cuda::torch
