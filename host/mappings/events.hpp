// What the program's calls do to the table of its mappings. Everything here needs an Access.
#pragma once

#include "runtime/memory_call.hpp"

namespace hf::mappings {

struct Event {
  // Before a call the table only forgets, so that a call which fails leaves nothing wrong in it.
  enum class Kind : std::uint8_t { before_call, after_call, static_data, modules_closed };

  Kind kind = Kind::before_call;
  MemoryCall call;  // Of static data, only `target`.
};

// A late event has been in the queue, so the call has long been made and the program has gone on.
enum class Timing : bool { prompt, late };
void apply(const Event& event, Timing timing) noexcept;

// For a span in which events have been lost. The helper finds out again what is dense.
void forget_what_is_known(Span span) noexcept;

// Whether a call of mmap makes memory that we may advise.
bool is_followed(const MemoryCall& map) noexcept;

}  // namespace hf::mappings
