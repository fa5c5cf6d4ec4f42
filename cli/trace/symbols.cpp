#include "cli/trace/symbols.hpp"

#include <algorithm>

#include "cli/common/failure.hpp"
#include "cli/trace/names.hpp"

namespace hf::cli {

Symbol Symbols::python_symbol(const Binary& code, std::uint32_t line) const {
  const StoredNames::Cell* const cell = sources_.cell_at(code.path);
  const std::string& function = *code.python_function;
  Symbol symbol{
      fmt::format("{} ({}:{})", function, base_name(code.path), line),
      "python",
      code.path,
      static_cast<int>(line),
      false,
      true,
      cell == nullptr && is_python_library(code.path) ? Symbol::Kind::script_library : Symbol::Kind::script_user};
  if (cell == nullptr) return symbol;
  const std::string place = fmt::format("{}, line {}", cell->name, line);
  symbol.function = function == "<module>" ? place : fmt::format("{} ({})", function, place);
  if (line - 1 < cell->lines.size()) symbol.source = trim(cell->lines[line - 1]);
  return symbol;
}

const Frames& Symbols::at(trace::Frame frame) {
  const auto [entry, is_new] = frames_.try_emplace(std::bit_cast<std::uint64_t>(frame));
  Frames& frames = entry.value();
  if (!is_new) return frames;
  const auto add = [&](Symbol symbol) { frames.push_back(&*symbols_.insert(std::move(symbol)).first); };
  if (tree_.binary(frame.module) == nullptr) {
    add({frame.module == CallTree::generated_code ? "[generated code]" : "[unknown module]", "", ""});
    return frames;
  }
  const Binary& binary = *tree_.binary(frame.module);
  if (binary.is_label) return add({binary.path, "", "", 0, false, true}), frames;
  const std::string module(base_name(binary.path));
  if (binary.python_function) return add(python_symbol(binary, frame.offset)), frames;
  const std::vector<SourcePlace> places = sources_.places_at(binary, frame.offset);
  if (binary.generated_start) {
    const std::string& name = places[0].function;
    const GeneratedName named = generated_name(name);
    add({name.empty() ? "[generated code]" : named.function, name.empty() ? "" : "generated", "", 0, false,
         !name.empty(),
         !named.is_script   ? Symbol::Kind::native
         : named.is_library ? Symbol::Kind::script_library
                            : Symbol::Kind::script_user});
    return frames;
  }
  for (const SourcePlace& place : places) {
    const bool is_named = !place.function.empty();
    add({is_named ? place.function : fmt::format("{}+{:#x}", module, frame.offset), module, place.file, place.line,
         &place != &places.back(), is_named,
         binary.has_python_frames ? Symbol::Kind::interpreter : Symbol::Kind::native});
  }
  return frames;
}

bool Symbols::has_python(StackId stack) const {
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const Binary* const binary = tree_.binary(tree_[stack].frame.module);
    if (binary != nullptr && binary->python_function) return true;
  }
  return false;
}

bool Symbols::has_script(StackId stack) {
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const Binary* const binary = tree_.binary(tree_[stack].frame.module);
    if (binary != nullptr &&
        (binary->python_function || (binary->generated_start && at(tree_[stack].frame)[0]->is_script())))
      return true;
  }
  return false;
}

const StoredNames& Symbols::name_all() {
  for (StackId stack = 1; stack < tree_.size(); ++stack) at(tree_[stack].frame);
  return sources_.found();
}

Frames Symbols::frames_of(StackId stack) {
  const bool folds = !keeps_interpreter_ && has_python(stack);
  Frames frames;
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const Binary* const binary = tree_.binary(tree_[stack].frame.module);
    if (folds && binary != nullptr && binary->has_python_frames) continue;
    const Frames& more = at(tree_[stack].frame);
    if (!frames.empty() && frames.back() == more[0] && more[0]->module.empty() && !more[0]->is_named) continue;
    frames.insert(frames.end(), more.begin(), more.end());
  }
  return frames;
}

// Where all the code is installed, as in "python -m tool", all of it counts as the user's. Native frames are looked up
// only as far as they are needed, since that may mean unpacking a library's debug information.
Frames Symbols::script_site_of(StackId stack, std::size_t depth) {
  const bool folds = has_python(stack);
  std::vector<std::pair<trace::Frame, const Symbol*>> all;  // With the symbol of each that is a script's.
  bool has_own = false;
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const trace::Frame frame = tree_[stack].frame;
    const Binary* const binary = tree_.binary(frame.module);
    if (folds && binary != nullptr && binary->has_python_frames) continue;
    const bool may_be_script = binary != nullptr && (binary->python_function || binary->generated_start);
    const Symbol* const symbol = may_be_script ? at(frame)[0] : nullptr;
    all.emplace_back(frame, symbol != nullptr && symbol->is_script() ? symbol : nullptr);
    has_own = has_own || (symbol != nullptr && symbol->kind == Symbol::Kind::script_user);
  }
  const auto is_own = [&](const auto& frame) {
    return frame.second != nullptr && (!has_own || frame.second->kind == Symbol::Kind::script_user);
  };
  const auto line = std::ranges::find_if(all, is_own);
  Frames frames;
  if (line != all.begin()) {
    // A stripped extension's outermost frames say less than a named one within.
    const auto call = std::find_if(std::reverse_iterator(line), all.rend(),
                                   [&](const auto& frame) { return at(frame.first).back()->is_named; });
    frames.push_back(at(call != all.rend() ? call->first : line[-1].first).back());
  }
  for (auto frame = line; frame != all.end() && depth != 0; ++frame) {
    if (is_own(*frame)) frames.push_back(frame->second), --depth;
  }
  return frames;
}

Frames Symbols::site_of(StackId stack, std::size_t depth) {
  if (!keeps_interpreter_ && has_script(stack)) return script_site_of(stack, depth);
  Frames frames;
  std::size_t own = 0;
  for (; stack != CallTree::root && own < depth; stack = tree_[stack].caller) {
    for (const Symbol* const symbol : at(tree_[stack].frame)) {
      if (own == 0 && is_plumbing(symbol->function, symbol->module, symbol->file)) {
        frames.assign(1, symbol);
      } else if (own++ < depth) {
        frames.push_back(symbol);
      }
    }
  }
  if (own != 0 && frames.front()->function.starts_with("operator new")) frames.erase(frames.begin());
  return frames;
}

}  // namespace hf::cli
