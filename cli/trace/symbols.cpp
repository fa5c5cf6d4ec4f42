#include "cli/trace/symbols.hpp"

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
  const std::string module(base_name(tree_.binary(frame.module)->path));
  DebugFile* const file = file_of(frame.module);
  // A return address may belong to the next line, or the next function.
  const auto places = file != nullptr ? file->places_at(frame.offset - 1) : std::vector<SourcePlace>(1);
  for (const SourcePlace& place : places) {
    const bool is_named = !place.function.empty();
    add({is_named ? place.function : fmt::format("{}+{:#x}", module, frame.offset), module, place.file, place.line,
         &place != &places.back(), is_named});
  }
  return frames;
}

Frames Symbols::frames_of(StackId stack) {
  Frames frames;
  for (; stack != CallTree::root; stack = tree_[stack].caller) {
    const Frames& more = at(tree_[stack].frame);
    frames.insert(frames.end(), more.begin(), more.end());
  }
  return frames;
}

Frames Symbols::site_of(StackId stack, std::size_t depth) {
  Frames frames;
  std::size_t own = 0;
  for (; stack != CallTree::root && own < depth; stack = tree_[stack].caller) {
    for (const Symbol* const symbol : at(tree_[stack].frame)) {
      if (own == 0 && is_plumbing(symbol->function, symbol->module)) {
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
