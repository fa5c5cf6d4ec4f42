// Function names as people want to read them.
#pragma once

#include <string>
#include <string_view>

namespace hf::cli {

// Demangled, and without return type, template arguments, parameters or the compiler's suffixes.
std::string short_name(const char* symbol);

// Whether a function only passes an allocation on: operator new, containers, the CUDA runtime.
bool is_plumbing(std::string_view function, std::string_view module, std::string_view file = {});

// Whether a Python file is part of the standard library or of an installed package.
bool is_python_library(std::string_view path);

struct GeneratedName {
  std::string function;
  bool is_script = false;  // Or else it is a stub of the runtime's.
  bool is_library = false;
};

// From a name in perf's map file.
GeneratedName generated_name(std::string_view name);

}  // namespace hf::cli
