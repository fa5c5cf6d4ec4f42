#include "shim/cuda/bindings.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "gpu/cuda/driver.hpp"
#include "os/symbol_table.hpp"
#include "shim/cuda/torch.hpp"
#include "shim/start.hpp"

namespace hf::cuda::bindings {
namespace {

#define HF_NAME(name, ...) std::string_view(#name),
constexpr std::array names = {HF_INTERCEPTED_FUNCTIONS(HF_NAME) std::string_view("nvmlDeviceGetMemoryInfo"),
                              std::string_view("nvmlDeviceGetMemoryInfo_v2")};
#undef HF_NAME

// The loader's lock guards these, or else the program has not begun.
constinit const link_map* own_module = nullptr;
constinit Span own_span;
constinit bool has_namesakes = false, driver_leads_to_us = false;

bool is_nvidias(const link_map& module) noexcept {
  return &module == loader::module_named("libcuda.so.1") || &module == loader::module_named("libnvidia-ml.so.1");
}

bool is_namesake(const link_map& module) noexcept {
  const auto defines = [&](std::string_view name) { return loader::definition_in(module, name).start != 0; };
  // One that answers dlsym can hand out functions that it does not export.
  const bool answers_lookups = defines("dlsym") && !defines("dlvsym");
  return &module != own_module && (answers_lookups || (std::ranges::any_of(names, defines) && !is_nvidias(module)));
}

// Null if that is the driver, or if there is none.
const void* others_definition(const void* found) noexcept {
  const auto module = found != nullptr ? loader::module_of(found) : std::nullopt;
  return module && module->map != own_module && !is_nvidias(*module->map) ? found : nullptr;
}

const void* definition_without_us(const link_map& module, const char* name) noexcept {
  const void* const global = loader::symbol(RTLD_NEXT, name);
  dlerror();
  return global != nullptr ? global : loader::find_among_dependencies(module, name);
}

void rebind_import(const link_map& module, const Elf64_Rela& import, loader::Imports kind) noexcept {
  const void* const* const slot = loader::slot_of(module, import);
  // Only the name tells of a call that is not yet bound, or of a variable that the program has copied.
  const bool is_copy = ELF64_R_TYPE(import.r_info) == arch::copy_relocation;
  const bool is_bound = kind == loader::Imports::addresses && !is_copy;
  if (slot == nullptr || (is_bound && !own_span.contains(to_number(*slot)))) return;
  const Elf64_Sym& symbol = loader::dynamic_table<const Elf64_Sym>(module, DT_SYMTAB)[ELF64_R_SYM(import.r_info)];
  const char* const name = loader::dynamic_table<const char>(module, DT_STRTAB) + symbol.st_name;
  if ((name[0] != 'c' && name[0] != 'n') || std::ranges::count(names, name) == 0) return;
  if (kind == loader::Imports::calls && !own_span.contains(to_number(loader::symbol(RTLD_DEFAULT, name)))) return;
  const void* const usual = definition_without_us(module, name);
  const void* const others = others_definition(usual);
  if (others == nullptr && (usual != nullptr || !is_bound || ELF64_ST_BIND(symbol.st_info) != STB_WEAK)) return;
  if (!ensure_started()) return;
  // The loader knows of no tie between the two.
  if (others != nullptr && others != loader::find_among_dependencies(module, name)) loader::keep_loaded(others);
  loader::set_import(module, import, is_copy ? *static_cast<const void* const*>(others) : others);
}

void rebind_imports(const link_map& module) noexcept {
  if (&module == own_module) return;
  for (const loader::Imports kind : {loader::Imports::addresses, loader::Imports::calls}) {
    if (kind == loader::Imports::calls && !has_namesakes) break;
    for (const Elf64_Rela& import : loader::imports_of(module, kind)) rebind_import(module, import, kind);
  }
}

// For lookups that we never see: RTLD_NEXT, dlvsym, and libc's own dlsym.
void lead_driver_to_us() noexcept {
  const link_map* const library = loader::module_named("libcuda.so.1");
  if (library == nullptr) return;
  driver_leads_to_us = true;
  const bool is_first_copy = own_span.contains(to_number(loader::symbol(RTLD_DEFAULT, "hugefirst_version")));
  if (!is_first_copy || !ensure_started() || !find_driver()) return;
#define HF_OURS(name, ...) loader::Definition{#name, reinterpret_cast<const void*>(&::name)},
  const std::array ours = {HF_INTERCEPTED_FUNCTIONS(HF_OURS)};
#undef HF_OURS
  loader::replace_definitions(*library, ours);
}

// An interposer before us looks past itself, and has to find one that comes after us.
void step_out_of_the_way() noexcept {
  for (const std::string_view name : names) {
    const void* const others = others_definition(loader::symbol(RTLD_NEXT, name.data()));
    if (others != nullptr && ensure_started()) loader::replace_definitions(*own_module, {{{name, others}}});
  }
  dlerror();
}

// They have all been relocated by now, and each may call into any other.
void rebind_first_modules() noexcept {
  const auto own = loader::module_of(reinterpret_cast<const void*>(&rebind));
  if (!own) return;
  own_module = own->map;
  own_span = own->span;
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next)
    has_namesakes = has_namesakes || is_namesake(*module);
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) rebind_imports(*module);
  if (has_namesakes) step_out_of_the_way();
}

}  // namespace

void rebind(const link_map& module) noexcept {
  if (own_module == nullptr) rebind_first_modules();
  // The program's copy of a variable must not be made again, now that constructors have run.
  if (module.l_prev != nullptr) {
    has_namesakes = has_namesakes || is_namesake(module);
    rebind_imports(module);
  }
  if (has_namesakes && !driver_leads_to_us) lead_driver_to_us();
}

}  // namespace hf::cuda::bindings

// The loader tells nobody of a new module. But the _init of each one calls this, if it is defined, for the sake of
// gprof. A program that is built for gprof has its own, and then nothing is rebound.
extern "C" HUGEFIRST_API void __gmon_start__() noexcept {  // NOLINT(readability-identifier-naming)
  const hf::os::SavedErrno saved;
  const auto module = hf::loader::module_of(__builtin_return_address(0));
  if (!module) return;
  hf::cuda::bindings::rebind(*module->map);
  hf::cuda::torch::bind(*module->map);
}
