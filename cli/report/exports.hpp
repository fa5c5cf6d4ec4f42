// Traces in the formats of other tools.
#pragma once

#include <ostream>

#include "cli/trace/job.hpp"
#include "cli/trace/symbols.hpp"

namespace hf::cli {

void write_folded(const Job& job, Symbols& symbols, Figure figure, std::ostream& out);
void write_pprof(const Job& job, Symbols& symbols, std::ostream& out);

// Reads the events of a job that has only been opened, and writes as it goes. `space_bits` are the spaces to keep.
void write_perfetto(Job& job, CallTree& tree, Symbols& symbols, const TimeRange& range, std::uint32_t space_bits,
                    std::ostream& out);

}  // namespace hf::cli
