// Where the names of frames come from: what was stored beside the traces, the binaries, and perf's map files.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/trace/debug_file.hpp"
#include "cli/trace/perf_map.hpp"
#include "cli/trace/stored_names.hpp"

namespace hf::cli {

struct NamePlaces {
  std::vector<std::filesystem::path> trace_folders{};  // These have stored names, and may have binaries.
  std::vector<std::filesystem::path> binary_folders{};
  std::vector<std::filesystem::path> roots{};  // Of another file system, as a container's. Never searched through.
};

class NameSources {
 public:
  explicit NameSources(NamePlaces places);

  // Innermost first, and never empty.
  std::vector<SourcePlace> places_at(const Binary& binary, std::uint32_t offset);

  // Null unless a Python file is a notebook's cell.
  const StoredNames::Cell* cell_at(const std::string& path) const { return stored_.cell_at(path); }

  // All that has been looked up, and was not stored before.
  const StoredNames& found() const { return found_; }

  // Why the frames that were asked for in some binaries have no names.
  const std::vector<std::string>& problems() const { return problems_; }

 private:
  struct Opened {
    std::unique_ptr<DebugFile> file;
    std::optional<PerfMap> map;
  };

  Opened open(const Binary& binary);
  std::vector<std::filesystem::path> copies_of(const Binary& binary);

  NamePlaces places_;
  StoredNames stored_, found_;
  std::optional<std::multimap<std::string, std::filesystem::path>> files_by_name_;
  std::map<const Binary*, Opened> opened_;
  std::vector<std::string> problems_;
};

}  // namespace hf::cli
