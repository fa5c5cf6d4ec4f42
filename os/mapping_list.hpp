// The kernel's list of this process's mappings.
#pragma once

#include <optional>

#include "core/span.hpp"

namespace hf::os {

// Locks, advice about fork and core dumps, and protection keys are only in a list that takes far longer to read.
enum class Compare : bool { protection, all_flags };

// Whether a span is private anonymous memory without a hole, whose mappings differ in nothing but the advice on the
// size of their pages. Nothing if the list cannot be read.
std::optional<bool> differ_only_in_page_advice(Span span, Compare compare) noexcept;

}  // namespace hf::os
