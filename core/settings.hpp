// The value of each option, from settings files and variables, and where it came from.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/options.hpp"
#include "core/program.hpp"

namespace hf {

// A later one wins.
enum class Layer : std::uint8_t { fallback, site, site_section, own, own_section, variable };

struct Setting {
  std::string_view value;  // Empty for the default.
  Layer layer = Layer::fallback;
  std::string_view file;
  std::uint32_t line = 0;
};

struct SettingsFile {
  std::string_view path, text;
  Layer layer = Layer::site;  // Or `own`.
};

// Views point into the texts that were read, in any order.
class Settings {
 public:
  // "HUGEFIRST_NAME=value". If it is bad, the complaint names the variable, the value and what is accepted.
  bool read_variable(std::string_view assignment, Writer& complaint) noexcept;

  enum class Checked { lines_in_force, all_lines };

  // Each bad line adds a line to `problems`, up to a few, and is passed over.
  void read_file(const SettingsFile& file, const Program& program, Checked checked, Writer& problems) noexcept;

  // What is in force: a POLICY replaces the spaces' policies of earlier layers.
  Setting of(const Option& option) const noexcept;
  Setting of(std::string_view name) const noexcept { return of(*find_option(name)); }

  // The second is what the library goes by, which is nothing if it is not enabled.
  Config as_given() const noexcept;
  Config config() const noexcept;

 private:
  bool set(const Option& option, const Setting& setting, Writer& complaint) noexcept;
  bool read_line(std::string_view line, Setting setting, std::uint32_t section_line, Writer& complaint) noexcept;

  std::array<Setting, option_count> settings_{};
};

// Every call is passed on, and nothing is recorded.
Config turned_off() noexcept;

}  // namespace hf
