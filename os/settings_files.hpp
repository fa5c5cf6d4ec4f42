// Reading the site's settings file, and the one that HUGEFIRST_CONFIG names.
#pragma once

#include <array>
#include <climits>

#include "core/settings.hpp"

namespace hf {

inline constexpr const char* site_settings_path = "/etc/hugefirst.conf";
inline constexpr std::size_t max_settings_bytes = 64 * KiB;

// Holds the texts into which the settings point.
class SettingsFiles {
 public:
  // Each adds a line to `problems` if the file cannot be read, but the site need not have one.
  SettingsFile read_sites(Writer& problems) noexcept;
  SettingsFile read_own(std::string_view path, std::string_view home, Writer& problems) noexcept;

 private:
  using Buffer = std::array<char, max_settings_bytes + 1>;

  Buffer sites_{}, own_{};
  std::array<char, PATH_MAX + 1> own_path_{};
};

}  // namespace hf
