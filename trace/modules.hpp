// The modules that stacks pass through. Each is written to the trace when it is first met, and again when it has gone.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "runtime/address_map.hpp"
#include "trace/python/interpreter.hpp"

namespace hf::trace::modules {

// What was learnt about code before this last changed may be about a module or a function that has gone.
inline constinit std::atomic<std::uint32_t> unloads = 0;

struct Place {
  std::uint32_t module = 0;  // 0 for generated code.
  std::uintptr_t bias = 0;
  const void* unwind_index = nullptr;
  bool is_interpreter = false;
};

[[nodiscard]] bool start() noexcept;

Place locate(std::uintptr_t address) noexcept;

// The first CPython that a stack has passed through, if it is still loaded.
const python::Interpreter* interpreter() noexcept;

// Python's functions are numbered as modules are.
std::uint32_t number_of_code(std::string_view name, std::string_view file) noexcept;

void look_for_unloads() noexcept;

// Adds the loaded modules to the numbers that a new file has to name, and forgets the code that is not among those.
// False without memory.
using Numbers = AddressMap<bool, std::uint64_t>;
[[nodiscard]] bool keep_only(Numbers& needed) noexcept;

}  // namespace hf::trace::modules
