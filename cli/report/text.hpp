// The report for a terminal, from its document.
#pragma once

#include "cli/report/document.hpp"

namespace hf::cli {

// One screen.
std::string overview_text(const Json& document);

// The same opening, and then every list.
std::string full_text(const Json& document);

// What the two have in common.
std::string opening_text(const Json& document);
std::string holders_text(const Json& document);
std::string margin_text(const Json& object, std::string_view key);
std::string rate_text(const Json& document, double bytes_per_second);
std::string shortage_text(const Json& shortage, const Json& processes);

}  // namespace hf::cli
