#include "cli/trace/symbols.hpp"

#include <algorithm>
#include <functional>

#include "cli/failure.hpp"
#include "cli/trace/names.hpp"

namespace hf::cli {

DebugFile* Symbols::file_of(std::uint32_t number) {
  const auto [entry, is_new] = files_.try_emplace(number);
  const Binary& binary = *tree_.binary(number);
  try {
    // The kernel's own module has no file.
    if (is_new && binary.path != "linux-vdso.so.1") entry->second = std::make_unique<DebugFile>(binary);
  } catch (const std::runtime_error& error) {
    problems_.push_back(fmt::format("no names for {}: {}", binary.path, error.what()));
  }
  return entry->second.get();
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
  if (binary.python_function) {
    add({fmt::format("{} ({}:{})", *binary.python_function, module, frame.offset), "python", binary.path,
         static_cast<int>(frame.offset), false, true,
         is_python_library(binary.path) ? Symbol::Kind::python_library : Symbol::Kind::python_user});
    return frames;
  }
  DebugFile* const file = file_of(frame.module);
  // A return address may belong to the next line, or the next function.
  const auto places = file != nullptr ? file->places_at(frame.offset - 1) : std::vector<SourcePlace>(1);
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

Frames Symbols::frames_of(StackId stack) {
  const bool folds = !keeps_interpreter_ && has_python(stack);
  Frames frames;
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const Binary* const binary = tree_.binary(tree_[stack].frame.module);
    if (folds && binary != nullptr && binary->has_python_frames) continue;
    const Frames& more = at(tree_[stack].frame);
    frames.insert(frames.end(), more.begin(), more.end());
  }
  return frames;
}

// Where all the code is installed, as in "python -m tool", all of it counts as the user's.
Frames Symbols::python_site_of(StackId stack, std::size_t depth) {
  const Frames all = frames_of(stack);
  const bool has_own = std::ranges::count(all, Symbol::Kind::python_user, &Symbol::kind) != 0;
  const auto is_own = [&](const Symbol* symbol) {
    return has_own ? symbol->kind == Symbol::Kind::python_user : symbol->is_python();
  };
  const auto line = std::ranges::find_if(all, is_own);
  Frames frames;
  if (line != all.begin()) {
    // A stripped extension's outermost frames say less than a named one within.
    const auto call = std::find_if(std::reverse_iterator(line), all.rend(), std::mem_fn(&Symbol::is_named));
    frames.push_back(call != all.rend() ? *call : line[-1]);
  }
  for (auto frame = line; frame != all.end() && depth != 0; ++frame) {
    if (is_own(*frame)) frames.push_back(*frame), --depth;
  }
  return frames;
}

Frames Symbols::site_of(StackId stack, std::size_t depth) {
  if (!keeps_interpreter_ && has_python(stack)) return python_site_of(stack, depth);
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
