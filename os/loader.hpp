// Questions for the dynamic loader.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/size.hpp"
#include "core/span.hpp"
#include "os/module_list.hpp"

namespace hf::loader {

// The address of libc's dlsym.
void* real_dlsym() noexcept;

// dlsym without our own export in the way. RTLD_NEXT means "after this library".
void* symbol(void* handle, const char* name) noexcept;

// The definition of one of our exports that we stand in front of.
template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) noexcept : name_(name) {}

  Function* get() noexcept {
    Function* function = function_.load(std::memory_order_relaxed);
    if (function == nullptr) function_ = function = reinterpret_cast<Function*>(symbol(RTLD_NEXT, name_));
    return function;
  }

  Function* get_if_found() const noexcept { return function_.load(std::memory_order_relaxed); }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

// The addresses that one module occupies; empty until set.
class ModuleRange {
 public:
  void set(const void* address_inside) noexcept;
  bool contains(const void* address) const noexcept {
    const std::size_t length = length_.load(std::memory_order_acquire);
    return to_number(address) - start_.load(std::memory_order_relaxed) < length;
  }

 private:
  std::atomic<std::uintptr_t> start_ = 0;
  std::atomic<std::size_t> length_ = 0;
};

inline constinit ModuleRange own_code, loader_code, driver_code;

// The path of the module that holds an address; empty for generated code. Takes no lock.
std::string_view module_path(const void* address) noexcept;

// What dlopen would return for the module that holds an address; null for generated code.
const void* handle_of(const void* address) noexcept;

// A table that a module's dynamic section points to; null if it has none.
template <class Table>
Table* dynamic_table(const link_map& module, Elf64_Sxword tag) noexcept {
  for (const Elf64_Dyn* entry = module.l_ld; entry->d_tag != DT_NULL; ++entry) {
    // The loader has added the bias, unless the dynamic section is read-only.
    const std::uintptr_t value = entry->d_un.d_ptr;
    if (entry->d_tag == tag)
      return static_cast<Table*>(to_pointer(value < module.l_addr ? value + module.l_addr : value));
  }
  return nullptr;
}

// Visits the index of each symbol that DT_GNU_HASH files under this name's hash.
template <class Visit>
void for_each_candidate(const std::uint32_t* table, std::string_view name, Visit visit) noexcept {
  std::uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<unsigned char>(letter);
  const std::uint32_t bucket_count = table[0], first_index = table[1];
  const std::uint32_t* const buckets = table + 4 + 2 * table[2];
  // The Bloom filter, which spares most lookups the other pages.
  const std::uint64_t word = reinterpret_cast<const std::uint64_t*>(table + 4)[hash / 64 % table[2]];
  if ((word >> hash % 64 & word >> (hash >> table[3]) % 64 & 1U) == 0) return;
  for (std::uint32_t index = buckets[hash % bucket_count]; index >= first_index; ++index) {
    const std::uint32_t link = buckets[bucket_count + index - first_index];
    if ((link | 1U) == (hash | 1U)) visit(index);
    if ((link & 1U) != 0) break;
  }
}

// What a module defines and exports under a name; empty if nothing. Takes no lock.
Span definition_in(const link_map& module, std::string_view name) noexcept;

// Where this library keeps the address of a function that it calls by name; null if it cannot be found.
void* const* own_import(std::string_view name) noexcept;

// Keeps the module that holds an address from ever being unloaded.
void keep_loaded(const void* address) noexcept;

}  // namespace hf::loader
