#include "trace/python/interpreter.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "os/loader.hpp"

namespace hf::trace::python {

std::optional<Interpreter> interpreter_in(const link_map& module) noexcept {
  const auto find = [&](std::string_view name) { return loader::definition_in(module, name); };
  const Span evaluator = find("_PyEval_EvalFrameDefault");
  if (evaluator.empty()) return std::nullopt;
  const Span get_version = find("Py_GetVersion"), get_state = find("PyGILState_GetThisThreadState");
  if (get_version.empty() || get_state.empty()) return std::nullopt;

  // Both only read, at any time and without the GIL.
  std::string_view words = reinterpret_cast<const char* (*)()>(get_version.data())();
  const std::string_view version = take_until(words, " ");
  std::string_view parts = version;
  const bool is_third = take_until(parts, ".") == "3", is_free_threaded = !find("_Py_DecRefShared").empty();
  const auto minor = parse_number(take_until(parts, "."));
  const auto* const layout = std::ranges::find_if(layouts, [&](const Layout& each) {
    return is_third && minor == each.minor && each.is_free_threaded == is_free_threaded;
  });

  // A program that embeds a shared one may have its own copy of the type, which is then the one in use.
  const link_map* program = &module;
  while (program->l_prev != nullptr) program = program->l_prev;
  const Span copy = loader::definition_in(*program, "PyCode_Type");
  return Interpreter{first(version, 32),
                     layout != layouts.end() ? layout : nullptr,
                     reinterpret_cast<decltype(Interpreter::own_thread_state)>(get_state.data()),
                     reinterpret_cast<decltype(Interpreter::own_thread_state)>(
                         minor < 12U ? find("_PyThreadState_UncheckedGet").data() : nullptr),
                     (copy.empty() ? find("PyCode_Type") : copy).start,
                     evaluator};
}

}  // namespace hf::trace::python
