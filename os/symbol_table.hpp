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

}  // namespace hf::loader
