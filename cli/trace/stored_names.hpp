// The names and lines of frames, in a JSON file beside the traces, so that those open where the binaries are not.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "cli/trace/debug_file.hpp"

namespace hf::cli {

std::string hexadecimal(std::string_view bytes);

class StoredNames {
 public:
  static constexpr std::string_view extension = ".names";

  // The Python package writes these.
  struct Cell {
    std::string name;
    std::vector<std::string> lines;
  };

  // Throws a Failure that names the file and the cause.
  void add_file(const std::filesystem::path& path);
  void add(const Binary& binary, std::uint32_t offset, std::vector<SourcePlace> places);

  const std::vector<SourcePlace>* find(const Binary& binary, std::uint32_t offset) const;
  const Cell* cell_at(const std::string& path) const;

  std::size_t frames() const { return places_.size(); }

  // Of the file. It leaves the cells out.
  std::string text() const;

 private:
  std::map<std::pair<std::string, std::uint32_t>, std::vector<SourcePlace>> places_;
  std::map<std::string, Cell> cells_;
};

}  // namespace hf::cli
