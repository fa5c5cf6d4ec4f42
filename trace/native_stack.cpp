#include "trace/native_stack.hpp"

#include "os/module_list.hpp"
#include "os/syscall.hpp"
#include "trace/modules.hpp"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start, __etext;

namespace hf::trace {
namespace {

bool is_own_code(std::uintptr_t address) noexcept {
  return address - to_number(&__ehdr_start) < to_number(&__etext) - to_number(&__ehdr_start);
}

[[gnu::no_sanitize("address", "thread")]] inline std::uintptr_t word_in(const std::uintptr_t* slot) noexcept {
  return *slot;
}

// No caller has this address, so a step with this slot is always unwound anew.
constexpr std::uintptr_t no_address = 0;

constexpr std::uint32_t unloads_mask = (1U << 30U) - 1;

// Generated code has no unwind data, and neither have the parts of V8 that are written in its own assembler.
constexpr FrameRule by_frame_pointer{16, -16, -8, FrameRule::fp, FrameRule::cfa, FrameRule::cfa, false};

}  // namespace

[[gnu::noinline]] void NativeStack::learn(Known& known, std::uintptr_t return_address, std::uint32_t unloads) noexcept {
  // A call may be a function's last instruction.
  const std::uintptr_t call = return_address - 1;
  // Code that keeps no frame pointer may have led us to any number.
  const bool is_code = loader::module_of(to_pointer(call)) || os::is_readable(call);
  const modules::Place place = is_code ? modules::locate(call) : modules::Place{};
  known = {return_address,
           place.frame_at(return_address),
           is_code ? find_frame_rule(place.unwind_index, call, by_frame_pointer) : FrameRule{},
           unloads & unloads_mask,
           place.is_interpreter,
           place.is_generated};
}

// Coroutines and hand-written code have frames whose unwind data leads off the end of the stack.
[[gnu::noinline]] bool NativeStack::extend_readable(std::uintptr_t address) noexcept {
  constexpr std::size_t max_gap_bytes = MiB;
  const std::uintptr_t page = round_down(address, min_page_bytes);
  if (!os::is_readable(page)) return false;
  std::uintptr_t start = readable_start_, end = start + readable_bytes_;
  while (page - end < max_gap_bytes && os::is_readable(end)) end += min_page_bytes;
  while (start - page - 1 < max_gap_bytes && os::is_readable(start - min_page_bytes)) start -= min_page_bytes;
  const bool is_joined = page - start < end - start;
  is_whole_ = is_whole_ && is_joined;
  readable_start_ = is_joined ? start : page;
  readable_bytes_ = is_joined ? end - start : min_page_bytes;
  return true;
}

inline const std::uintptr_t* NativeStack::readable_word(std::uintptr_t address) noexcept {
  address = round_down(address, sizeof address);
  if (address - readable_start_ >= readable_bytes_ && !extend_readable(address)) [[unlikely]]
    return nullptr;
  return static_cast<const std::uintptr_t*>(to_pointer(address));
}

// Describes the frame at `at` and moves that to its caller, if it has one.
inline bool NativeStack::unwind(Registers& at, Step& step) noexcept {
  const std::uintptr_t address = at.address;
  const Known known = known_.find(
      address, [&](const Known& entry) { return entry.unloads == unloads_; },
      [&](Known& entry) { learn(entry, address, unloads_); });
  step = {at, nullptr, nullptr, known.frame, 0, is_own_code(address), known.is_interpreter, known.is_generated};
  if (known.is_generated && (at.fp % sizeof at.fp != 0 || at.fp - at.sp > MiB)) return is_whole_ = false;
  const bool has_caller = step_to_caller(known.rule, at, [&](std::uintptr_t from, std::uintptr_t& to) {
    const std::uintptr_t* const slot = readable_word(from);
    if (slot == nullptr) return false;
    (&to == &at.fp ? step.fp_slot : step.return_slot) = slot;
    to = word_in(slot);
    return true;
  });
  if (known.rule.cfa_is_loaded) step.return_slot = &no_address;
  return has_caller && at.address != 0;
}

// Whether the last walk passed through `at` and its callers are still the same. `kept` is how many of its steps may be.
// This reads only what unwinding would, but no read has to wait for the one before.
inline bool NativeStack::joins_last(const Registers& at, std::size_t& kept) const noexcept {
  while (kept != 0 && steps_[kept - 1].at.sp < at.sp) --kept;
  if (kept == 0 || steps_[kept - 1].at != at) return false;
  for (const Step* step = &steps_[kept - 1]; step != steps_.data(); --step) {
    if (arch::without_signature(word_in(step->return_slot)) != step[-1].at.address ||
        word_in(step->fp_slot) != step[-1].at.fp) {
      kept = static_cast<std::size_t>(step - steps_.data());
      return false;
    }
  }
  return true;
}

inline void NativeStack::push(const Step& step) noexcept {
  Step& own = steps_[count_] = step;
  if (count_++ != 0) {
    const Step& caller = (&own)[-1];
    own.hash = caller.hash;
    own.reaches_python = own.reaches_python || caller.reaches_python;
    if (own.fp_slot == nullptr) own.fp_slot = &caller.at.fp;
  }
  if (!own.is_own) own.hash = hash_with(own.hash, own.frame);
  own.reaches_python = own.reaches_python || own.is_interpreter;
}

[[gnu::noinline]] std::span<const NativeStack::Step> NativeStack::walk() noexcept {
  Registers at = registers_of_caller();
  const std::uint32_t unloads = modules::unloads.load(std::memory_order_relaxed) & unloads_mask;
  std::size_t kept = is_whole_ && unloads == unloads_ ? count_ : 0, inner = 0, shown = 0;
  unloads_ = unloads;
  is_whole_ = true;
  for (bool has_caller = true;;) {
    if (has_caller && is_whole_ && joins_last(at, kept) && kept + inner <= steps_.size()) break;
    if (!has_caller || shown == max_frames || inner == steps_.size()) {
      is_whole_ = is_whole_ && !has_caller;
      kept = 0;
      break;
    }
    Step& step = inner_steps_[inner++];
    has_caller = unwind(at, step);
    shown += step.is_own || step.is_interpreter ? 0 : 1;
  }
  for (count_ = kept; inner != 0;) push(inner_steps_[--inner]);
  return steps();
}

}  // namespace hf::trace
