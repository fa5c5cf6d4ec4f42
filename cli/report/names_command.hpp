// Storing the names of frames beside the traces: hugefirst names, and the end of hugefirst trace.
#pragma once

#include <optional>

#include "cli/report/inputs.hpp"

namespace hf::cli {

struct NamesArguments {
  std::vector<std::string> paths, binaries;
};

int store_names(const NamesArguments& arguments);

struct NewTraces {
  std::vector<std::filesystem::path> files;
  std::optional<NodeRecord> node;
  std::vector<std::filesystem::path> roots{};  // See NamePlaces.
  std::size_t limit_bytes = unlimited;         // Of their folder.
};

// Prints the report on one screen, and stores the names.
void conclude_traces(const NewTraces& traces);

}  // namespace hf::cli
