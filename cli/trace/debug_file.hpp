// The symbols and debug information of one binary, through libdw.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/trace/trace_file.hpp"

namespace hf::cli {

struct SourcePlace {
  std::string function, file;  // Empty where they are not known.
  int line = 0;
};

class DebugFile {
 public:
  // Throws a runtime_error with the cause if the file is not the one that ran, or a copy of it. Without a path, libdw
  // looks by the build ID: in /usr/lib/debug, and on the servers in DEBUGINFOD_URLS.
  DebugFile(const Binary& binary, const std::filesystem::path& path);
  ~DebugFile();

  // The inlined calls at an instruction, innermost first, and last the function that holds them.
  std::vector<SourcePlace> places_at(std::uint64_t address);

 private:
  class Index;
  std::unique_ptr<Index> index_;
};

}  // namespace hf::cli
