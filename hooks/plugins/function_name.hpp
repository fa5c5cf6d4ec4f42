// The name of the function at an address, from its file's symbol table. dladdr knows only exported ones.
#pragma once

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>

namespace plugin {

using Name = std::array<char, 512>;

// Empty unless all of them lie in the file.
template <class Entry>
std::span<const Entry> entries_at(std::span<const char> file, std::size_t offset, std::size_t count) noexcept {
  if (offset > file.size() || count > (file.size() - offset) / sizeof(Entry) || offset % alignof(Entry) != 0) return {};
  return {reinterpret_cast<const Entry*>(file.data() + offset), count};
}

inline void find_in_table(std::span<const char> file, std::size_t address, Name& name) noexcept {
  const auto header = entries_at<Elf64_Ehdr>(file, 0, 1);
  if (header.empty()) return;
  const auto sections = entries_at<Elf64_Shdr>(file, header[0].e_shoff, header[0].e_shnum);
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    const auto names = entries_at<char>(file, sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
    if (names.empty() || names.back() != '\0') continue;
    for (const Elf64_Sym& symbol : entries_at<Elf64_Sym>(file, table.sh_offset, table.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && address - symbol.st_value < symbol.st_size &&
          symbol.st_name < names.size()) {
        return void(std::snprintf(name.data(), name.size(), "%s", &names[symbol.st_name]));
      }
    }
  }
}

// `address` is as in the file. Leaves the name alone if the file is stripped.
inline void find_function(const char* path, std::size_t address, Name& name) noexcept {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  const auto size = static_cast<std::size_t>(lseek(descriptor, 0, SEEK_END));
  void* const file = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (file == MAP_FAILED) return;
  find_in_table({static_cast<const char*>(file), size}, address, name);
  munmap(file, size);
}

// By the program's own C++ runtime, if it has one.
using Demangler = char* (*)(const char*, char*, std::size_t*, int*);
inline Demangler find_demangler() noexcept {
  return reinterpret_cast<Demangler>(dlsym(RTLD_DEFAULT, "__cxa_demangle"));
}

inline void demangle(Demangler demangler, Name& name) noexcept {
  int status = 0;
  char* const plain =
      demangler != nullptr && name[0] == '_' ? demangler(name.data(), nullptr, nullptr, &status) : nullptr;
  if (plain != nullptr) std::snprintf(name.data(), name.size(), "%s", plain);
  std::free(plain);
}

}  // namespace plugin
