#include "shim/libc/other_allocator.hpp"

#include <gnu/libc-version.h>

#include <algorithm>
#include <array>

#include "os/check.hpp"
#include "os/loader.hpp"

// Every sanitizer that has an allocator defines it.
extern "C" [[gnu::weak, gnu::visibility("default")]] std::size_t __sanitizer_get_allocated_size(
    const volatile void* block);

namespace hf {
namespace {

bool passes_blocks(std::string_view name) noexcept {
  constexpr std::array<std::string_view, 14> prefixes = {
      "mallocx",   "rallocx",    "xallocx", "sallocx",   "dallocx",   "sdallocx",   "tc_malloc",
      "tc_calloc", "tc_realloc", "tc_free", "mi_malloc", "mi_calloc", "mi_realloc", "mi_free"};
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

bool imports_one(const link_map& module) noexcept {
  const auto* const symbols = loader::dynamic_table<const Elf64_Sym>(module, DT_SYMTAB);
  const auto* const names = loader::dynamic_table<const char>(module, DT_STRTAB);
  const auto* hashes = loader::dynamic_table<const std::uint32_t>(module, DT_HASH);
  if (hashes == nullptr) hashes = loader::dynamic_table<const std::uint32_t>(module, DT_GNU_HASH);
  // In either table the second word is an index before which the imports come.
  for (std::uint32_t i = 1; hashes != nullptr && i < hashes[1]; ++i) {
    if (symbols[i].st_shndx == SHN_UNDEF && passes_blocks(names + symbols[i].st_name)) return true;
  }
  return false;
}

}  // namespace

OtherAllocator find_other_allocator(bool has_host_policy) noexcept {
  const auto* module = static_cast<const link_map*>(loader::handle_of(loader::symbol(RTLD_NEXT, "malloc")));
  if (module == nullptr || module == loader::handle_of(gnu_get_libc_version())) return OtherAllocator::none;
  // A build for the sanitizers does not replace malloc.
  if (__sanitizer_get_allocated_size != nullptr && !is_sanitized) return OtherAllocator::sanitizer;
  if (has_host_policy) return OtherAllocator::none;
  while (module->l_prev != nullptr) module = module->l_prev;
  while (module != nullptr && !imports_one(*module)) module = module->l_next;
  return module != nullptr ? OtherAllocator::called_by_name : OtherAllocator::none;
}

}  // namespace hf
