// The segment of a trace that says which process it is of.
#pragma once

#include "core/launcher.hpp"
#include "core/trace_codec.hpp"

namespace hf::trace {

struct ProcessSegment {
  std::uint64_t pid = 0, parent_pid = 0, start_ticks = 0;
  std::optional<std::uint64_t> rank{};
  std::uint64_t start_microseconds = 0, sample_bytes = 0, threshold_bytes = 0;
  std::string_view hostname, program;
  std::string_view command;  // Its words, with a null byte between them.
  std::string_view run;
  BatchJob job{};
  bool is_late = false;

  void write(Output& out) const noexcept {
    const auto or_zero = [](std::optional<std::uint64_t> number) { return number ? *number + 1 : 0; };
    for (const std::uint64_t number :
         {pid, parent_pid, start_ticks, or_zero(rank), start_microseconds, sample_bytes, threshold_bytes})
      out.number(number);
    for (const std::string_view text : {hostname, program, command, run}) out.text(text);
    for (const BatchField& field : batch_fields) out.number(or_zero(job.*field.member));
    out.number(is_late ? 1 : 0);
  }
};

}  // namespace hf::trace
