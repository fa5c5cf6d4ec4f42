// The report as one self-contained web page.
#pragma once

#include "cli/report/document.hpp"
#include "cli/report/page_stacks.hpp"

namespace hf::cli {

std::string report_page(const Job& job, Json document, PageStacks& stacks);

}  // namespace hf::cli
