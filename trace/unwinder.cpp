#include "trace/unwinder.hpp"

#include <utility>

#include "trace/modules.hpp"

namespace hf::trace {

std::uint64_t Unwinder::walk() noexcept {
  const NativeStack::Step& innermost = native_.walk().back();
  // Generated code may end the walk, but its Python callers can still be known.
  interpreter_ = innermost.reaches_python ? modules::interpreter() : nullptr;
  lines_ = interpreter_ != nullptr ? python_.read(*interpreter_) : decltype(lines_){};
  std::uint64_t hash = innermost.hash;
  for (const python::PlacedFrame& line : lines_) hash = hash_with(hash, line.frame);
  return hash | 1U;
}

std::span<const Frame> Unwinder::frames() noexcept {
  std::size_t count = 0;
  std::span<const python::PlacedFrame> lines = lines_;
  const auto add_line = [&] { frames_[count++] = std::exchange(lines, lines.subspan(1)).front().frame; };
  const std::span<const NativeStack::Step> steps = native_.steps();
  for (std::size_t i = steps.size(); i-- > 0;) {
    const NativeStack::Step& step = steps[i];
    if (!lines.empty() && step.is_interpreter) {
      const Span evaluator = interpreter_->evaluator;
      if (lines.front().anchor == 0 && step.at.address - evaluator.start < evaluator.size()) add_line();
      const std::uintptr_t frame_end = steps[i == 0 ? 0 : i - 1].at.sp;
      while (!lines.empty() && lines.front().anchor != 0 && lines.front().anchor < frame_end) add_line();
    }
    // In a deep stack the lines of Python come first, and the interpreter's own frames last.
    const std::size_t room = step.is_interpreter && !lines.empty() ? max_frames / 2 : max_frames;
    if (!step.is_own && count + lines.size() < room) frames_[count++] = step.frame;
  }
  while (!lines.empty()) add_line();
  return {frames_.data(), count};
}

std::span<const Frame> Unwinder::frames_at(std::span<const std::uintptr_t> return_addresses) noexcept {
  std::ranges::transform(return_addresses, frames_.begin(),
                         [](std::uintptr_t address) { return modules::locate(address - 1).frame_at(address); });
  return {frames_.data(), return_addresses.size()};
}

}  // namespace hf::trace
