// The report as a JSON document, which docs/tracing.md describes. The text and the page are made from it.
#pragma once

#include "cli/report/site_list.hpp"
#include "cli/trace/job.hpp"
#include "cli/trace/symbols.hpp"

namespace hf::cli {

inline constexpr int report_format = 1;

// The questions that a space's lists of sites answer.
struct Question {
  std::string_view name, title;
  Figure figure, second_figure;
};

inline constexpr std::array questions = {
    Question{"peak", "Who held the peak", Figure::peak_bytes, Figure::peak_blocks},
    Question{"leaked", "Never freed", Figure::leaked_bytes, Figure::leaked_blocks},
    Question{"frequent", "Who allocates most often", Figure::allocations, Figure::allocated_bytes},
    Question{"short_lived", "Freed within a millisecond", Figure::short_lived, Figure::short_lived},
    Question{"fallbacks", "Fell back", Figure::fallbacks, Figure::fallbacks},
    Question{"failures", "Failed", Figure::failures, Figure::failures},
};

// Over a whole run this is what was never freed.
inline constexpr Question net_growth{"grown", "What has grown, net", Figure::grown_bytes, Figure::grown_bytes};

// The start of the note that the overview does without.
inline constexpr std::string_view sampling_note_start = "Small host blocks were sampled";

// The document's `resident`, before the holders are known.
Json resident_to_json(const Job& job);

Json make_document(const Job& job, Symbols& symbols, Extent extent);

// What changed between two jobs.
Json make_comparison(const Job& before, const Job& after, Symbols& symbols, Extent extent);

// Bytes that are not UTF-8 become U+FFFD.
inline std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace hf::cli
