// The field numbers are those of pprof's profile.proto.
#include <protozero/pbf_writer.hpp>

#include "cli/report/exports.hpp"

namespace hf::cli {
namespace {

using Message = protozero::pbf_writer;

struct SampleType {
  std::string_view name;
  Figure figure;
};

constexpr std::array sample_types = {
    SampleType{"alloc_objects", Figure::allocations},   SampleType{"alloc_space", Figure::allocated_bytes},
    SampleType{"inuse_objects", Figure::leaked_blocks}, SampleType{"inuse_space", Figure::leaked_bytes},
    SampleType{"peak_objects", Figure::peak_blocks},    SampleType{"peak_space", Figure::peak_bytes}};

class Profile {
 public:
  Profile() {
    text("");
    for (const SampleType& type : sample_types)
      add(1, {text(type.name), text(key_of(type.figure).is_bytes() ? "bytes" : "count")});
    // One mapping that claims to have its functions, files, lines and inlined frames: pprof then looks for no binary.
    add(3, {1, 0, 0, 0, text("hugefirst"), 0, 1, 1, 1, 1});
    const std::uint64_t default_type = text(sample_types.back().name);
    Message(bytes_).add_uint64(14, default_type);
  }

  void add_sample(const Site& site, const Frames& frames) {
    std::vector<std::uint64_t> locations, values;
    for (const Symbol* const symbol : frames) locations.push_back(location(*symbol));
    for (const SampleType& type : sample_types) values.push_back(whole(site.figures[type.figure]));
    std::string sample;
    Message message(sample);
    message.add_packed_uint64(1, locations.begin(), locations.end());
    message.add_packed_uint64(2, values.begin(), values.end());
    message.add_message(3, numbers({text("space"), text(traced_names[site.space])}));
    if (site.device >= 0) message.add_message(3, numbers({text("device"), text(std::to_string(site.device))}));
    Message(bytes_).add_message(2, sample);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  // A message whose fields from 1 on are these.
  static std::string numbers(std::initializer_list<std::uint64_t> values) {
    std::string bytes;
    protozero::pbf_tag_type field = 0;
    for (const std::uint64_t value : values) Message(bytes).add_uint64(++field, value);
    return bytes;
  }

  void add(protozero::pbf_tag_type field, std::initializer_list<std::uint64_t> values) {
    Message(bytes_).add_message(field, numbers(values));
  }

  std::uint64_t text(std::string_view letters) {
    const auto [entry, is_new] = texts_.try_emplace(std::string(letters), texts_.size());
    if (is_new) Message(bytes_).add_string(6, entry->first);
    return entry->second;
  }

  std::uint64_t location(const Symbol& symbol) {
    const auto [entry, is_new] = locations_.try_emplace(&symbol, locations_.size() + 1);
    if (!is_new) return entry->second;
    const std::uint64_t id = entry->second;
    add(5, {id, text(symbol.function), 0, text(symbol.file.empty() ? symbol.module : symbol.file)});
    std::string location = numbers({id, 1});
    Message(location).add_message(4, numbers({id, static_cast<std::uint64_t>(symbol.line)}));
    Message(bytes_).add_message(4, location);
    return id;
  }

  std::string bytes_;
  std::map<std::string, std::uint64_t> texts_;
  std::map<const Symbol*, std::uint64_t> locations_;
};

}  // namespace

void write_pprof(const Job& job, Symbols& symbols, std::ostream& out) {
  Profile profile;
  for (const Site& site : job.sites) profile.add_sample(site, symbols.frames_of(site.stack));
  out << profile.bytes();
}

}  // namespace hf::cli
