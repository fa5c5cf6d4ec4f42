#include "trace/unwinder.hpp"

#include <bit>
#include <utility>

#include "os/syscall.hpp"
#include "trace/modules.hpp"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start, __etext;

namespace hf::trace {
namespace {

bool is_own_code(std::uintptr_t address) noexcept {
  return address - to_number(&__ehdr_start) < to_number(&__etext) - to_number(&__ehdr_start);
}

}  // namespace

[[gnu::noinline]] void Unwinder::learn(Known& known, std::uintptr_t return_address, std::uint32_t unloads) noexcept {
  // A call may be a function's last instruction.
  const modules::Place place = modules::locate(return_address - 1);
  // A module may come to stand where generated code was, so that is looked up each time.
  known = {place.module == 0 ? 0 : return_address,
           {place.module, place.module == 0 ? 0 : static_cast<std::uint32_t>(return_address - place.bias)},
           find_frame_rule(place.unwind_index, return_address - 1),
           unloads & INT32_MAX,
           place.is_interpreter};
}

inline const Unwinder::Known& Unwinder::find(std::uintptr_t return_address, std::uint32_t unloads) noexcept {
  return known_.find(
      return_address, [&](const Known& known) { return known.unloads == unloads; },
      [&](Known& known) { learn(known, return_address, unloads); });
}

// Coroutines and hand-written code have frames whose unwind data leads off the end of the stack.
[[gnu::noinline]] bool Unwinder::extend_readable(std::uintptr_t address) noexcept {
  constexpr std::size_t max_gap_bytes = MiB;
  const std::uintptr_t page = round_down(address, page_bytes);
  if (!os::is_readable(page)) return false;
  std::uintptr_t start = readable_start_, end = start + readable_bytes_;
  while (page - end < max_gap_bytes && os::is_readable(end)) end += page_bytes;
  while (start - page - 1 < max_gap_bytes && os::is_readable(start - page_bytes)) start -= page_bytes;
  const bool is_joined = page - start < end - start;
  readable_start_ = is_joined ? start : page;
  readable_bytes_ = is_joined ? end - start : page_bytes;
  return true;
}

[[gnu::no_sanitize("address", "thread")]] inline bool Unwinder::load(std::uintptr_t address,
                                                                     std::uintptr_t& value) noexcept {
  address = round_down(address, sizeof value);
  if (address - readable_start_ >= readable_bytes_ && !extend_readable(address)) [[unlikely]]
    return false;
  value = *static_cast<const std::uintptr_t*>(to_pointer(address));
  return true;
}

[[gnu::noinline]] Unwinder::Stack Unwinder::walk() noexcept {
  Registers at = registers_of_caller(__builtin_frame_address(0));
  const std::uint32_t unloads = modules::unloads.load(std::memory_order_relaxed);
  std::size_t count = 0;
  std::uint64_t hash = 0;
  const auto add = [&](Frame frame) {
    if (count == max_frames) return;
    frames_[count++] = frame;
    hash = (std::rotl(hash, 23) ^ std::bit_cast<std::uint64_t>(frame)) * 0x9e3779b97f4a7c15;
  };
  const python::Interpreter* interpreter = nullptr;
  std::span<const python::PlacedFrame> lines;
  const auto add_line = [&] { add(std::exchange(lines, lines.subspan(1)).front().frame); };
  for (std::size_t steps = 16 * max_frames; at.address != 0 && count < max_frames && steps != 0; --steps) {
    const std::uintptr_t address = at.address;
    const Known known = find(address, unloads);
    const bool has_caller =
        step_to_caller(known.rule, at, [this](std::uintptr_t from, std::uintptr_t& to) { return load(from, to); });
    // Generated code ends the walk, but its Python callers can still be known.
    if (interpreter == nullptr && (known.is_interpreter || known.frame.module == 0)) [[unlikely]] {
      if ((interpreter = modules::interpreter()) != nullptr) lines = python_.read(*interpreter);
    }
    if (interpreter != nullptr && !lines.empty() && known.is_interpreter) {
      if (lines.front().anchor == 0 && address - interpreter->evaluator.start < interpreter->evaluator.size())
        add_line();
      while (!lines.empty() && lines.front().anchor != 0 && lines.front().anchor < at.rsp) add_line();
    }
    // In a deep stack the lines of Python come first, and the interpreter's own frames last.
    const std::size_t room = known.is_interpreter && !lines.empty() ? max_frames / 2 : max_frames;
    if (!is_own_code(address) && count + lines.size() < room) add(known.frame);
    if (!has_caller) break;
  }
  while (!lines.empty()) add_line();
  return {{frames_.data(), count}, hash | 1U};
}

}  // namespace hf::trace
