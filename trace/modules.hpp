// The modules that stacks pass through. Each is written to the trace when it is first met, and again when it has gone.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "core/trace_format.hpp"
#include "trace/python/interpreter.hpp"
#include "trace/reserve.hpp"

namespace hf::trace::modules {

// What was learnt about code before this last changed may be about a module or a function that has gone.
inline constinit std::atomic<std::uint32_t> unloads = 0;

struct Place {
  std::uint32_t module = 0;  // 0 if a table is full.
  std::uintptr_t bias = 0;
  const void* unwind_index = nullptr;
  bool is_interpreter = false, is_generated = true;

  Frame frame_at(std::uintptr_t address) const noexcept {
    return {module, module == 0 ? 0 : static_cast<std::uint32_t>(address - bias)};
  }
};

[[nodiscard]] bool start() noexcept;
void forget() noexcept;

Place locate(std::uintptr_t address) noexcept;

// The first CPython that a stack has passed through, if it is still loaded.
const python::Interpreter* interpreter() noexcept;

// Python's functions are numbered as modules are.
std::uint32_t number_of_code(std::string_view name, std::string_view file) noexcept;

// Says once that the device blocks which this module makes are a pool, whose tensors are recorded too.
void note_tensor_pool(const void* address_inside) noexcept;

void look_for_unloads() noexcept;

// A module may come to stand where another was, or generated code.
void note_loader_at_work() noexcept;

// False without memory.
[[nodiscard]] bool add_loaded(IdSet& ids) noexcept;

// Other code gets a new ID when it is next met.
void keep_only_code_in(IdSet& ids) noexcept;

}  // namespace hf::trace::modules
