// Changing where the loader finds a function, in this process's private copy of a module's tables. No code is changed.
#pragma once

#include <link.h>

#include <span>
#include <string_view>

namespace hf::loader {

struct Definition {
  std::string_view name;
  const void* function;
};

// What a module itself exports under a name; null if nothing. For an IFUNC, the function that it chooses.
const void* function_in(const link_map& module, std::string_view name) noexcept;

// Later lookups of these names in a module give these functions. Returns the error, or 0.
int replace_definitions(const link_map& module, std::span<const Definition> definitions) noexcept;

// For what a module has looked up already. `replacement_for` is given each address, and returns another or null.
void replace_imports(const link_map& module, const void* (*replacement_for)(const void*) noexcept) noexcept;

// The same one by one. Calls may be bound only when they are first made.
enum class Imports : bool { addresses, calls };
std::span<const Elf64_Rela> imports_of(const link_map& module, Imports which) noexcept;

// Where the loader puts an import. Null if it has no name, or is no pointer.
const void* const* slot_of(const link_map& module, const Elf64_Rela& import) noexcept;
bool set_import(const link_map& module, const Elf64_Rela& import, const void* value) noexcept;

// The rest need the list of modules to stand still, as it does while one is being initialised.

// The first definition in the module or in what it links, breadth first, as the loader searches. Null if there is none.
const void* find_among_dependencies(const link_map& module, std::string_view name) noexcept;

// By the name that others link it with.
const link_map* module_named(std::string_view name) noexcept;

}  // namespace hf::loader
