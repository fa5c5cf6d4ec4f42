#include "shim/cuda/resolver.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "gpu/cuda/device_sync.hpp"
#include "gpu/cuda/pinning.hpp"
#include "os/loader.hpp"
#include "runtime/counters.hpp"
#include "shim/cuda.hpp"
#include "shim/cuda/nvml.hpp"
#include "shim/libc/next.hpp"

namespace hf::cuda {
namespace {

struct Entry {
  std::string_view name;
  void* (*ours)();
  void* (*drivers)();
};

#define HF_ENTRY(name, ...)                                     \
  Entry{#name, [] { return reinterpret_cast<void*>(&::name); }, \
        [] { return reinterpret_cast<void*>(driver.name.address); }},
constexpr std::array entries = {HF_INTERCEPTED_FUNCTIONS(HF_ENTRY)};
#undef HF_ENTRY

const Entry* entry_named(std::string_view name) noexcept {
  const auto* const entry = std::ranges::find(entries, name, &Entry::name);
  return entry != entries.end() ? entry : nullptr;
}

void* redirect(const Entry& entry) noexcept {
  count(Space::device, Counter::redirected_lookups);
  return entry.ours();
}

// dlsym for an intercepted name. The driver is looked for first, so that dlerror ends up telling of the real lookup.
void* find_driver_symbol(void* handle, const char* name) noexcept {
  const Entry& entry = *entry_named(name);
  const bool has_driver = find_driver();
  void* found = next::dlsym.get()(handle, name);
  // Our export must not make a missing driver, or a function that an old one lacks, look present.
  if (found == entry.ours() && !(has_driver && entry.drivers() != nullptr)) found = loader::symbol(RTLD_NEXT, name);
  return found != nullptr && (found == entry.ours() || (has_driver && found == entry.drivers())) ? redirect(entry)
                                                                                                 : found;
}

}  // namespace

void* stand_in_for(void* function, const char* name, int version) noexcept {
  bool is_intercepted_name = false;
  for (const Entry& entry : entries) {
    if (function == entry.drivers() || function == entry.ours()) return redirect(entry);
    std::string_view symbol = entry.name;
    is_intercepted_name = is_intercepted_name || take_until(symbol, "_") == name;
  }
  // A newer version of a function that we follow could free a cached block or start a capture unseen. Before CUDA 3.2
  // it is only the 32-bit one.
  if (is_intercepted_name && version >= 3020) {
    std::string_view(name).starts_with("cuMemcpy") || std::string_view(name).starts_with("cuGraph")
        ? pinning::stop_pinning_on_copy()
        : device_sync::stop_caching();
  }
  return function;
}

void* dlsym_for(const char* name) noexcept {
  const bool is_intercepted = name[0] == 'c' && name[1] == 'u' && entry_named(name) != nullptr;
  return is_intercepted ? reinterpret_cast<void*>(&find_driver_symbol) : nvml::dlsym_for(name);
}

}  // namespace hf::cuda
