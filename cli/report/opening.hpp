// What a report opens with: who was killed and by what, the limit, the largest holders, and what to try.
#pragma once

#include "cli/report/site_list.hpp"

namespace hf::cli {

// The processes that ran a program of their own, of some size, and left no trace: "go-tool (pid 12 on n1)".
std::vector<std::string> untraced_names(const Job& job);

// Adds `signal` and `out_of_memory` to the processes, and the lists `other_processes` and `opening`.
void add_opening(const Job& job, Json& document);

// These are users' text, not yet made printable.
std::string process_name(const Json& process);
std::string kind_text(const Json& holder);   // "copied after fork"
std::string place_text(const Json& holder);  // "load (etl.py:2), in 4 processes"
std::string site_text(const Json& frames);

}  // namespace hf::cli
