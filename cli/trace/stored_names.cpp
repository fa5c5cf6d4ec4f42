#include "cli/trace/stored_names.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

constexpr int names_format = 1;

std::string key_of(const Binary& binary) {
  if (!binary.build_id.empty() && !binary.generated_start) return hexadecimal(binary.build_id);
  return fmt::format("{}-{}-{}-{:x}", hexadecimal(binary.path + binary.build_id), binary.file_bytes,
                     binary.modified_nanoseconds, binary.generated_start.value_or(0));
}

}  // namespace

std::string hexadecimal(std::string_view bytes) {
  return fmt::format("{:02x}",
                     fmt::join(std::span(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()), ""));
}

void StoredNames::add_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Failure(1, "cannot read {}: {}", printable(path.string()), std::strerror(errno));
  try {
    // Copying a value takes stack for each level.
    const auto is_shallow = [](int depth, nlohmann::json::parse_event_t, nlohmann::json&) { return depth < 16; };
    auto json = nlohmann::json::parse(file, is_shallow);
    if (json.at("format").get<std::uint64_t>() > names_format)
      throw Failure(1, "cannot read {}: it is from a later hugefirst", printable(path.string()));
    for (const auto& [key, frames] : json["binaries"].items()) {
      for (const auto& frame : frames) {
        std::vector<SourcePlace> places;
        for (const auto& place : frame.at(1)) places.push_back({place.at(0), place.at(1), place.at(2)});
        std::vector<SourcePlace>& known = places_[{key, frame.at(0).get<std::uint32_t>()}];
        if (places.empty()) places.emplace_back();
        if (known.empty() || known.back().function.empty() || places.back().line != 0) known = std::move(places);
      }
    }
    for (const auto& [cell_path, cell] : json["cells"].items()) cells_[cell_path] = {cell.at("name"), cell.at("lines")};
  } catch (const nlohmann::json::exception& error) {
    std::erase_if(places_, [](const auto& entry) { return entry.second.empty(); });
    throw Failure(1, "cannot read {}: it is damaged ({})", printable(path.string()), printable(error.what()));
  }
}

void StoredNames::add(const Binary& binary, std::uint32_t offset, std::vector<SourcePlace> places) {
  places_[{key_of(binary), offset}] = std::move(places);
}

const std::vector<SourcePlace>* StoredNames::find(const Binary& binary, std::uint32_t offset) const {
  const auto found = places_.find({key_of(binary), offset});
  return found != places_.end() ? &found->second : nullptr;
}

const StoredNames::Cell* StoredNames::cell_at(const std::string& path) const {
  const auto found = cells_.find(path);
  return found != cells_.end() ? &found->second : nullptr;
}

std::string StoredNames::text() const {
  nlohmann::json json = {{"format", names_format}};
  for (const auto& [frame, places] : places_) {
    auto list = nlohmann::json::array();
    for (const SourcePlace& place : places)
      list.push_back(nlohmann::json::array({place.function, place.file, place.line}));
    json["binaries"][frame.first].push_back(nlohmann::json::array({frame.second, std::move(list)}));
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace hf::cli
