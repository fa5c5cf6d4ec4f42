#include "os/symbol_table.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/text.hpp"
#include "os/loader.hpp"
#include "os/memory.hpp"

namespace hf::loader {
namespace {

std::size_t dynamic_value(const link_map& module, Elf64_Sxword tag) noexcept {
  const Elf64_Dyn* entry = module.l_ld;
  while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

template <class Visit>
void for_each_definition(const link_map& module, std::string_view name, Visit visit) noexcept {
  auto* const symbols = dynamic_table<Elf64_Sym>(module, DT_SYMTAB);
  const auto* const names = dynamic_table<const char>(module, DT_STRTAB);
  const auto* const hashes = dynamic_table<const std::uint32_t>(module, DT_GNU_HASH);
  if (symbols == nullptr || names == nullptr || hashes == nullptr || hashes[0] == 0) return;
  for_each_candidate(hashes, name, [&](std::uint32_t index) {
    if (symbols[index].st_shndx != SHN_UNDEF && names + symbols[index].st_name == name) visit(symbols[index]);
  });
}

const Elf64_Phdr* segment_holding(const link_map& module, std::uintptr_t address, Elf64_Word type) noexcept {
  for (const Elf64_Phdr& segment : segments_of(module)) {
    if (segment.p_type == type && address - module.l_addr - segment.p_vaddr < segment.p_memsz) return &segment;
  }
  return nullptr;
}

// Linkers put the names and the relocations after the symbols, and the code after those.
bool may_hold_code(const link_map& module, Span pages, const Elf64_Phdr& segment) noexcept {
  std::uintptr_t end_of_tables = 0;
  for (const auto& [table, size] : {std::pair(DT_STRTAB, DT_STRSZ), {DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::uintptr_t start = to_number(dynamic_table<const char>(module, table));
    if (segment_holding(module, start, PT_LOAD) == &segment)
      end_of_tables = std::max(end_of_tables, start + dynamic_value(module, size));
  }
  return (segment.p_flags & PF_X) != 0 && pages.end > end_of_tables;
}

// The loader maps code with PROT_BTI where the CPU and the module both have landing pads for indirect branches.
int guard_of_code([[maybe_unused]] const link_map& module) noexcept {
#ifdef __aarch64__
  constexpr std::uint32_t property_segment = 0x6474e553, features = 0xc0000000, has_bti = 1;
  constexpr unsigned long second_capabilities = 26, cpu_has_bti = 1UL << 17U;
  constexpr int protect_bti = 0x10;
  for (const Elf64_Phdr& segment : segments_of(module)) {
    // A note's heading of four words, and then a property's type, size and value.
    const auto* const words = static_cast<const std::uint32_t*>(to_pointer(module.l_addr + segment.p_vaddr));
    if (segment.p_type == property_segment && segment.p_memsz >= 28 && words[4] == features &&
        (words[6] & has_bti) != 0 && (getauxval(second_capabilities) & cpu_has_bti) != 0) {
      return protect_bti;
    }
  }
#endif
  return 0;
}

}  // namespace

const void* function_in(const link_map& module, std::string_view name) noexcept {
  const void* function = nullptr;
  for_each_definition(module, name, [&](const Elf64_Sym& symbol) {
    void* const value = to_pointer(module.l_addr + symbol.st_value);
    const bool is_chooser = ELF64_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC;
    function = is_chooser ? reinterpret_cast<void* (*)(unsigned long)>(value)(getauxval(AT_HWCAP)) : value;
  });
  return function;
}

// Under PR_SET_MDWE a page can never be both writable and executable, nor become executable again. So pages that hold
// only tables lose that right for good, which they do not need.
int replace_definitions(const link_map& module, std::span<const Definition> definitions) noexcept {
  Span entries{UINTPTR_MAX, 0};
  for (const Definition& definition : definitions) {
    for_each_definition(module, definition.name, [&](const Elf64_Sym& symbol) {
      entries = {std::min(entries.start, to_number(&symbol)), std::max(entries.end, to_number(&symbol + 1))};
    });
  }
  const Elf64_Phdr* const segment = segment_holding(module, entries.start, PT_LOAD);
  if (segment == nullptr) return ENOEXEC;

  const Span pages = entries.outer(page_bytes);
  const int protection = PROT_READ | ((segment->p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                         (may_hold_code(module, pages, *segment) ? PROT_EXEC | guard_of_code(module) : 0);
  if (const int error = os::protect(pages.data(), pages.size(), protection | PROT_WRITE)) return error;
  for (const Definition& definition : definitions) {
    for_each_definition(module, definition.name, [&](Elf64_Sym& symbol) {
      symbol.st_value = to_number(definition.function) - module.l_addr;
      // The loader would call an IFUNC's value to ask for the function.
      symbol.st_info = static_cast<unsigned char>(ELF64_ST_INFO(ELF64_ST_BIND(symbol.st_info), STT_FUNC));
    });
  }
  os::protect(pages.data(), pages.size(), protection);
  return 0;
}

std::span<const Elf64_Rela> imports_of(const link_map& module, Imports which) noexcept {
  const bool are_calls = which == Imports::calls;
  const std::span all(dynamic_table<const Elf64_Rela>(module, are_calls ? DT_JMPREL : DT_RELA),
                      dynamic_value(module, are_calls ? DT_PLTRELSZ : DT_RELASZ) / sizeof(Elf64_Rela));
  // Those at the start are of the module's own addresses.
  return all.subspan(are_calls ? 0 : std::min(dynamic_value(module, DT_RELACOUNT), all.size()));
}

const void* const* slot_of(const link_map& module, const Elf64_Rela& import) noexcept {
  const std::uintptr_t address = module.l_addr + import.r_offset;
  const bool is_word = ELF64_R_SYM(import.r_info) != 0 && address % sizeof(void*) == 0;
  return is_word ? static_cast<const void* const*>(to_pointer(address)) : nullptr;
}

bool set_import(const link_map& module, const Elf64_Rela& import, const void* value) noexcept {
  const std::uintptr_t address = to_number(slot_of(module, import));
  const Elf64_Phdr* const segment = segment_holding(module, address, PT_LOAD);
  if (segment == nullptr || (segment->p_flags & PF_W) == 0) return false;

  // The loader has made the whole pages of this segment read-only.
  const Elf64_Phdr* const sealed = segment_holding(module, address, PT_GNU_RELRO);
  void* const page = to_pointer(round_down(address, page_bytes));
  const bool is_read_only =
      sealed != nullptr && address < round_down(module.l_addr + sealed->p_vaddr + sealed->p_memsz, page_bytes);
  if (is_read_only && os::protect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  __atomic_store_n(static_cast<const void**>(to_pointer(address)), value, __ATOMIC_RELEASE);
  if (is_read_only) os::protect(page, page_bytes, PROT_READ);
  return true;
}

void replace_imports(const link_map& module, const void* (*replacement_for)(const void*) noexcept) noexcept {
  for (const Imports which : {Imports::addresses, Imports::calls}) {
    for (const Elf64_Rela& import : imports_of(module, which)) {
      const void* const* const slot = slot_of(module, import);
      if (const void* const replacement = slot != nullptr ? replacement_for(*slot) : nullptr)
        set_import(module, import, replacement);
    }
  }
}

const void* find_among_dependencies(const link_map& module, std::string_view name) noexcept {
  std::array<const link_map*, 256> scope{&module};
  std::size_t count = 1;
  for (std::size_t i = 0; i < count; ++i) {
    if (const Span found = definition_in(*scope[i], name); found.start != 0) return found.data();
    const auto* const names = dynamic_table<const char>(*scope[i], DT_STRTAB);
    for (const Elf64_Dyn* entry = scope[i]->l_ld; entry->d_tag != DT_NULL && count < scope.size(); ++entry) {
      const link_map* const needed = entry->d_tag == DT_NEEDED ? module_named(names + entry->d_un.d_val) : nullptr;
      if (needed != nullptr && std::ranges::count(scope, needed) == 0) scope[count++] = needed;
    }
  }
  return nullptr;
}

const link_map* module_named(std::string_view name) noexcept {
  for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
    const std::size_t own_name = dynamic_value(*module, DT_SONAME);
    if (own_name != 0 ? dynamic_table<const char>(*module, DT_STRTAB) + own_name == name
                      : base_name(module->l_name) == base_name(name)) {
      return module;
    }
  }
  return nullptr;
}

}  // namespace hf::loader
