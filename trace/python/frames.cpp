#include "trace/python/frames.hpp"

#include <pthread.h>
#include <algorithm>
#include <bit>
#include <cstring>

#include "os/syscall.hpp"
#include "trace/modules.hpp"
#include "trace/python/line_tables.hpp"

namespace hf::trace::python {
namespace {

// Aligned, and known to be readable.
template <class Value = std::uintptr_t>
[[gnu::no_sanitize("address", "thread")]] Value word_at(std::uintptr_t address) noexcept {
  return *static_cast<const Value*>(to_pointer(address));
}

// Since 3.12 a call from C has a frame of its own there.
bool is_on_c_stack(const Layout& layout, std::uintptr_t frame) noexcept {
  constexpr std::uint8_t owned_by_c_stack = 3;
  return layout.minor >= 12 && word_at<std::uint8_t>(frame + layout.frame.owner) >= owned_by_c_stack;
}

// A code object's name and file.
std::pair<std::uintptr_t, std::uintptr_t> strings_of(const Layout& layout, std::uintptr_t code) noexcept {
  const std::uintptr_t fields = round_down(code, 8) + layout.header_bytes();
  return {word_at(fields + layout.code.name), word_at(fields + layout.code.file)};
}

// Returns the new end.
char* put_utf8(std::uint32_t letter, char* out) noexcept {
  // A file name's bytes that were not UTF-8 stand as lone surrogates.
  if (letter < 0x80 || letter >> 7U == 0xdc80 >> 7U) return *out = static_cast<char>(letter), out + 1;
  const unsigned more = letter < 0x800 ? 1 : letter < 0x10000 ? 2 : 3;
  *out++ = static_cast<char>(0xff80U >> more | letter >> 6 * more);
  for (unsigned i = more; i-- > 0;) *out++ = static_cast<char>(0x80U | (letter >> 6 * i & 63U));
  return out;
}

}  // namespace

inline bool FrameReader::is_readable(std::uintptr_t address, std::size_t length) noexcept {
  if (address < min_page_bytes || address >> 57U != 0 || length > 16 * MiB) return false;
  for (std::uintptr_t page = address / min_page_bytes; page * min_page_bytes < address + length; ++page) {
    std::uintptr_t& seen = readable_pages_[(page ^ page >> 8U) % readable_pages_.size()];
    if (seen != page && !os::is_readable(page * min_page_bytes)) return false;
    seen = page;
  }
  return true;
}

// Zero if it cannot be read.
template <class Value>
inline Value FrameReader::load(std::uintptr_t address) noexcept {
  const bool is_sound = address % sizeof(Value) == 0 && is_readable(address, sizeof(Value));
  return is_sound ? word_at<Value>(address) : 0;
}

FrameReader::Letters FrameReader::letters_of(const Layout& layout, std::uintptr_t string) noexcept {
  const std::uintptr_t fields = string + layout.header_bytes();
  const std::uint32_t state =
      load<std::uint32_t>(fields + 16) >> (layout.is_free_threaded && layout.minor >= 14 ? 8 : 2);
  const bool is_compact = (state & 8U) != 0, is_ascii = (state & 16U) != 0;
  const std::uintptr_t start = fields + (layout.minor >= 12 ? (is_ascii ? 24 : 40) : (is_ascii ? 32 : 56));
  return {is_compact ? start : load(start), load(fields), state & 7U};
}

// The words that tell a string from another at its address: its hash if it has one yet, and else its last letters.
Span FrameReader::marks_of(const Layout& layout, std::uintptr_t string) noexcept {
  constexpr std::size_t max_bytes = 128;
  const std::uintptr_t hash = string + layout.header_bytes() + 8;
  Span marks{hash, hash + 8};
  if (load(hash) == UINTPTR_MAX) {
    const auto [start, length, width] = letters_of(layout, string);
    marks.end = round_up(start + (length + 1) * width, 8);
    marks.start = std::max(round_down(start, 8), marks.end - max_bytes);
  }
  return marks.start % 8 == 0 && marks.size() <= max_bytes && is_readable(marks.start, marks.size()) ? marks : Span{};
}

// The end of a long one.
std::string_view FrameReader::text_of(const Layout& layout, std::uintptr_t string, std::span<char> buffer) noexcept {
  const auto [letters, length, width] = letters_of(layout, string);
  const std::size_t shown = std::min(length, buffer.size() / 4);
  char* end = buffer.data();
  for (std::size_t i = length - shown; i < length; ++i) {
    const std::uintptr_t at = letters + i * width;
    end = put_utf8(width == 1   ? load<std::uint8_t>(at)
                   : width == 2 ? load<std::uint16_t>(at)
                                : load<std::uint32_t>(at),
                   end);
  }
  return {buffer.data(), end};
}

// In bytes, and negative before the first instruction.
long FrameReader::offset_in(const Layout& layout, std::uintptr_t frame, std::uintptr_t fields) noexcept {
  const std::uintptr_t position = frame + layout.frame.position;
  if (layout.minor <= 10) return long{load<std::int32_t>(position)} * (layout.minor == 10 ? 2 : 1);
  std::uintptr_t instructions = fields + layout.code.instructions;
  if (layout.is_free_threaded && layout.minor >= 14) {
    // Each thread runs its own copy of them.
    constexpr std::size_t copy_number = 72;
    instructions = load(load(instructions - 8) + 8 + std::size_t{8} * load<std::uint32_t>(frame + copy_number));
  }
  return static_cast<long>(load(position) - instructions);
}

[[gnu::noinline]] Frame FrameReader::describe(const Layout& layout, std::uintptr_t fields, long offset) noexcept {
  const long first_line = load<std::int32_t>(fields + layout.code.first_line);
  // The interpreter's own trampolines have none.
  if (first_line <= 0) return {};
  const std::uintptr_t bytes = load(fields + layout.code.lines) + layout.header_bytes(), start = bytes + 16;
  const std::size_t length = load(bytes);
  const LineTable table(static_cast<const std::uint8_t*>(to_pointer(start)), is_readable(start, length) ? length : 0);
  const auto lines = layout.minor <= 9 ? lines_by_steps : layout.minor == 10 ? lines_by_ranges : lines_by_locations;
  return {modules::number_of_code(text_of(layout, load(fields + layout.code.name), name_),
                                  text_of(layout, load(fields + layout.code.file), file_)),
          static_cast<std::uint32_t>(std::max(first_line + lines(table, offset), 1L))};
}

// False if the frame cannot be read.
[[gnu::noinline]] bool FrameReader::look_at(const Interpreter& interpreter, std::uintptr_t frame, Seen& seen) noexcept {
  const Layout& layout = *interpreter.layout;
  const auto [previous, code, position, owner] = layout.frame;
  if (frame % 8 != 0 || !is_readable(frame, std::max({previous, code, position, owner}) + 1U)) return false;
  seen = {frame, word_at(frame + code), word_at(frame + position), {}, {}, {}, 0, {}, false};
  // Since 3.14 the low bits are tags.
  const std::uintptr_t fields = round_down(seen.code, 8) + layout.header_bytes();
  if (is_on_c_stack(layout, frame) || !is_readable(fields - 8, 16 + layout.code.lines) ||
      word_at(fields - 8) != interpreter.code_type) {
    return true;
  }
  const auto [name, file] = seen.strings = strings_of(layout, seen.code);
  seen.name = marks_of(layout, name);
  seen.file = marks_of(layout, file);
  // Another string at the same address has its first page, and may have no other.
  seen.is_checkable = (seen.name.end - 1) / min_page_bytes == name / min_page_bytes &&
                      (seen.file.end - 1) / min_page_bytes == file / min_page_bytes;
  const std::uint64_t identity = seen.identity = identity_of(layout, seen);
  const long offset = offset_in(layout, frame, fields);
  const std::uintptr_t key = seen.code / 8 + static_cast<std::uintptr_t>(offset);
  const auto is_current = [&](const Known& known) { return known.identity == identity; };
  const auto learn = [&](Known& known) { known = {key, identity, describe(layout, fields, offset)}; };
  seen.place = known_.find(key, is_current, learn).frame;
  return true;
}

// Of a frame's code, whose address may be used again.
inline std::uint64_t FrameReader::identity_of(const Layout& layout, const Seen& seen) const noexcept {
  const std::uintptr_t fields = round_down(seen.code, 8) + layout.header_bytes();
  std::uint64_t identity = hash_with(fields, word_at(fields + layout.code.lines)) +
                           hash_with(seen.strings.first, seen.strings.second) * 3 +
                           std::rotl(word_at<std::uint32_t>(fields + layout.code.first_line) + (unloads_ << 32U), 42);
  for (const Span marks : {seen.name, seen.file}) {
    for (std::uintptr_t at = marks.start; at < marks.end; at += 8) identity = hash_with(identity, word_at(at));
  }
  return identity;
}

// Null if the frame cannot be read.
inline const Frame* FrameReader::place_of(const Interpreter& interpreter, const Layout& layout,
                                          std::uintptr_t frame) noexcept {
  Seen& seen = seen_[frame * 0x9e3779b97f4a7c15 >> 55U];
  const bool is_same =
      seen.frame == frame && seen.code == word_at(frame + layout.frame.code) &&
      seen.position == word_at(frame + layout.frame.position) &&
      (seen.is_checkable ? seen.strings == strings_of(layout, seen.code) && seen.identity == identity_of(layout, seen)
                         : is_on_c_stack(layout, frame));
  return is_same || look_at(interpreter, frame, seen) ? &seen.place : nullptr;
}

[[gnu::noinline]] std::span<const PlacedFrame> FrameReader::read(const Interpreter& interpreter) noexcept {
  if (interpreter.layout == nullptr) return {};
  // Pages come and go, so what is known of them lasts for some milliseconds.
  if (const std::uint64_t cycles = arch::cycles(); cycles - cycles_at_check_ > std::uint64_t{1} << 24U) {
    cycles_at_check_ = cycles;
    readable_pages_ = {};
    for (Seen& seen : seen_) seen.frame = 0;
  }
  unloads_ = modules::unloads.load(std::memory_order_relaxed);
  const Layout layout = *interpreter.layout;
  std::uintptr_t thread = interpreter.own_thread_state();
  // In a subinterpreter the thread has another state.
  const std::uintptr_t running = interpreter.running_thread_state != nullptr ? interpreter.running_thread_state() : 0;
  const std::uintptr_t thread_id = running + (layout.minor == 11 ? 152 : 176);
  if (running != 0 && running != thread && load(thread_id) == pthread_self()) thread = running;
  std::uintptr_t frame = thread == 0 ? 0 : load(thread + layout.thread.frame), record = frame;
  if (layout.minor == 11 || layout.minor == 12) frame = load(record + (layout.minor == 11 ? 8 : 0));

  std::size_t count = 0, placed = 0;
  const auto place_at = [&](std::uintptr_t anchor) {
    for (; placed < count; ++placed) frames_[placed].anchor = anchor;
  };
  for (std::size_t steps = 0; frame != 0 && count < frames_.size() && steps < 4 * max_frames; ++steps) {
    const Frame* const place = place_of(interpreter, layout, frame);
    if (place == nullptr) break;
    if (is_on_c_stack(layout, frame)) {
      place_at(frame);
    } else if (place->module != 0) {
      frames_[count++] = {*place, 0};
    }
    // In 3.11 a frame says whether it was called from C.
    if (layout.minor == 11 && word_at<std::uint8_t>(frame + layout.frame.owner) != 0) {
      place_at(record);
      record = load(record + 16);
    }
    frame = word_at(frame + layout.frame.previous);
  }
  return {frames_.data(), count};
}

}  // namespace hf::trace::python
