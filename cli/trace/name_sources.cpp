#include "cli/trace/name_sources.hpp"

#include "cli/common/failure.hpp"
#include "cli/common/host_name.hpp"

namespace hf::cli {

namespace fs = std::filesystem;

NameSources::NameSources(NamePlaces places) : places_(std::move(places)) {
  for (const fs::path& folder : places_.trace_folders) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder, ignored)) {
      try {
        if (entry.path().extension() == StoredNames::extension && entry.is_regular_file(ignored))
          stored_.add_file(entry.path());
      } catch (const Failure& failure) {
        problems_.emplace_back(failure.what());
      }
    }
  }
}

// By its name anywhere below the folders, or as the linker's tools file it by its build ID.
std::vector<fs::path> NameSources::copies_of(const Binary& binary) {
  std::error_code error;
  if (!files_by_name_) {
    files_by_name_.emplace();
    const auto add = [&](const fs::path& path) { files_by_name_->emplace(path.filename(), path); };
    for (const fs::path& folder : places_.binary_folders) {
      add(folder);
      for (fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
           entry != fs::recursive_directory_iterator(); entry.increment(error)) {
        add(entry->path());
      }
    }
    for (const fs::path& folder : places_.trace_folders) {
      for (const auto& entry : fs::directory_iterator(folder, error)) add(entry.path());
    }
  }
  std::vector<fs::path> copies;
  for (const fs::path& root : places_.roots) copies.push_back(root / fs::path(binary.path).relative_path());
  const std::string name(base_name(binary.path)), id(after(hexadecimal(binary.build_id), 2));
  for (const std::string& each : {name, name + ".debug", id + ".debug"}) {
    for (auto [found, end] = files_by_name_->equal_range(each); found != end; ++found) copies.push_back(found->second);
  }
  std::erase_if(copies, [&](const fs::path& path) { return !fs::is_regular_file(path, error); });
  return copies;
}

NameSources::Opened NameSources::open(const Binary& binary) {
  // The kernel's own module has no file.
  if (binary.path == "linux-vdso.so.1") return {};
  std::vector<fs::path> paths = copies_of(binary);
  if (binary.generated_start) {
    if (binary.build_id == host_name()) paths.emplace_back(binary.path);
    return {nullptr, paths.empty() ? std::nullopt : std::optional<PerfMap>(paths[0])};
  }
  // A copy may have the debug information that the original lacks. No path stands for the system's debug files.
  paths.insert(paths.end(), {binary.path, ""});
  std::string problem;
  for (const fs::path& path : paths) {
    try {
      Opened opened;
      opened.file = std::make_unique<DebugFile>(binary, path);
      return opened;
    } catch (const std::runtime_error& error) {
      if (path == binary.path) problem = error.what();
    }
  }
  problems_.push_back(fmt::format("no names for {}: {}; --binaries names a folder with a copy", binary.path, problem));
  return {};
}

std::vector<SourcePlace> NameSources::places_at(const Binary& binary, std::uint32_t offset) {
  const std::vector<SourcePlace>* const stored = stored_.find(binary, offset);
  // The cluster may have had only the stripped binary.
  if (stored != nullptr && (stored->back().line != 0 || binary.generated_start)) return *stored;
  const std::size_t problems_before = problems_.size();
  if (!opened_.contains(&binary)) opened_[&binary] = open(binary);
  if (stored != nullptr) problems_.resize(problems_before);
  const auto& [file, map] = opened_[&binary];
  // A return address may belong to the next line, or the next function.
  std::vector<SourcePlace> places(1);
  if (file != nullptr) places = file->places_at(offset - 1);
  if (map) places[0].function = map->name_at(*binary.generated_start + offset - 1);
  const bool is_better = stored == nullptr || places.back().line != 0 ||
                         (stored->back().function.empty() && !places.back().function.empty());
  if (is_better && (file != nullptr || !places[0].function.empty())) found_.add(binary, offset, places);
  return is_better ? places : *stored;
}

}  // namespace hf::cli
