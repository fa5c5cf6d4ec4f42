#include "os/loader.hpp"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "os/syscall.hpp"

namespace hf::loader {
namespace {

std::string_view executable_path() noexcept {
  static constinit std::array<char, 4 * KiB> path{};
  static constinit std::atomic<long> size = 0;
  // Threads that race write the same text.
  if (size == 0) size = os::call(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path.data(), path.size() - 1);
  return size > 0 ? path.data() : program_invocation_name;
}

}  // namespace

void* real_dlsym() noexcept {
  static constinit std::atomic<void*> address = nullptr;
  if (address.load(std::memory_order_relaxed) == nullptr)
    address = dlvsym(RTLD_NEXT, "dlsym", arch::first_libc_version);
  return address.load(std::memory_order_relaxed);
}

void* symbol(void* handle, const char* name) noexcept {
  // Not a tail call: glibc takes the scope of RTLD_NEXT from the return address.
  void* volatile const found = reinterpret_cast<decltype(&dlsym)>(real_dlsym())(handle, name);
  return found;
}

void ModuleRange::set(const void* address_inside) noexcept {
  if (const auto found = module_of(address_inside)) {
    start_ = found->span.start;
    length_ = found->span.size();
  }
}

Span definition_in(const link_map& module, std::string_view name) noexcept {
  const auto* const symbols = dynamic_table<const Elf64_Sym>(module, DT_SYMTAB);
  const auto* const names = dynamic_table<const char>(module, DT_STRTAB);
  const auto* const hashes = dynamic_table<const std::uint32_t>(module, DT_GNU_HASH);
  Span found;
  if (symbols == nullptr || names == nullptr || hashes == nullptr || hashes[0] == 0) return found;
  for_each_candidate(hashes, name, [&](std::uint32_t index) {
    const Elf64_Sym& symbol = symbols[index];
    if (symbol.st_shndx != SHN_UNDEF && names + symbol.st_name == name)
      found = Span::of(to_pointer(module.l_addr + symbol.st_value), symbol.st_size);
  });
  return found;
}

std::string_view module_path(const void* address) noexcept {
  const auto found = module_of(address);
  if (!found) return {};
  const std::string_view path = found->map->l_name;
  return path.empty() ? executable_path() : path;
}

const void* handle_of(const void* address) noexcept {
  const auto found = module_of(address);
  return found ? found->map : nullptr;
}

void* const* own_import(std::string_view name) noexcept {
  const auto* const own = static_cast<const link_map*>(handle_of(reinterpret_cast<const void*>(&own_import)));
  if (own == nullptr) return nullptr;
  const link_map& module = *own;
  const auto* const symbols = dynamic_table<const Elf64_Sym>(module, DT_SYMTAB);
  const auto* const names = dynamic_table<const char>(module, DT_STRTAB);
  for (const auto& [table_tag, size_tag] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    const Elf64_Dyn* size = module.l_ld;
    while (size->d_tag != DT_NULL && size->d_tag != size_tag) ++size;
    for (const Elf64_Rela& entry :
         std::span(dynamic_table<const Elf64_Rela>(module, table_tag), size->d_un.d_val / sizeof(Elf64_Rela))) {
      if (names + symbols[ELF64_R_SYM(entry.r_info)].st_name == name)
        return static_cast<void* const*>(to_pointer(module.l_addr + entry.r_offset));
    }
  }
  return nullptr;
}

void keep_loaded(const void* address) noexcept {
  const auto found = module_of(address);
  if (!found || found->map->l_name[0] == '\0') return;
  dlopen(found->map->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace hf::loader
