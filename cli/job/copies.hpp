// The pages that have been copied since a fork: those that the child has to itself, where its parent has one too.
#pragma once

#include <span>

#include "cli/job/node_record.hpp"
#include "cli/job/process_table.hpp"
#include "core/span.hpp"

namespace hf::cli {

// Among them is what both have since allocated at one address. The report tells that apart by the parent's trace.
std::vector<CopiedRange> find_copies(const ProcessState& child, const ProcessState& parent,
                                     std::span<const Span> mappings);

}  // namespace hf::cli
