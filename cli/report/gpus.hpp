// What a report says of each GPU: how its peak divides, and whether the lines that it names hold tensors or only
// segments.
#pragma once

#include "cli/report/site_list.hpp"

namespace hf::cli {

struct GpuPart {
  std::string_view name, label;
};

inline constexpr std::array gpu_parts = {GpuPart{"tensors", "live tensors"},
                                         GpuPart{"idle_reserve", "PyTorch's idle reserve"},
                                         GpuPart{"other", "other allocations"}, GpuPart{"cache", "hugefirst's cache"}};

// For each, of the process whose peak on it was highest.
Json gpus_to_json(const Job& job, Symbols& symbols, Extent extent);

// If a framework has a pool whose tensors are not recorded.
std::optional<std::string> note_on_segments(const Job& job, const Symbols& symbols);

}  // namespace hf::cli
