// The report for a terminal.
#pragma once

#include "cli/report/document.hpp"

namespace hf::cli {

// Of the comparison alone, if the document has one.
std::string report_text(const Json& document, bool is_brief = false);

}  // namespace hf::cli
