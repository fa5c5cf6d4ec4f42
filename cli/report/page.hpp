// The report as one self-contained web page.
#pragma once

#include "cli/report/document.hpp"

namespace hf::cli {

std::string report_page(Json document, const Job& job, Symbols& symbols);

}  // namespace hf::cli
