// The settings that the library will find for a program.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "os/settings_files.hpp"

namespace hf::cli {

// From the files and this process's environment, as they are when it is made.
class ProgramSettings {
 public:
  // With no program, no section applies.
  explicit ProgramSettings(const std::filesystem::path& program = {}) : ProgramSettings(program, environ) {}
  static ProgramSettings without_variables() { return {{}, nullptr}; }

  // As given, even if it is not enabled: its children may be.
  const Config& config() const { return config_; }
  Setting of(std::string_view name) const { return settings_.of(name); }
  bool is_variable(std::string_view name) const { return of(name).layer == Layer::variable; }

  // "default", "HUGEFIRST_POLICY" or "/etc/hugefirst.conf:3".
  std::string source_of(std::string_view name) const;

  struct BadVariable {
    std::string name, complaint;
  };

  std::vector<BadVariable> bad_variables;
  std::vector<std::string> file_problems, paths;  // The second has the files that were read.

 private:
  ProgramSettings(const std::filesystem::path& program, char** environment);

  std::unique_ptr<SettingsFiles> files_ = std::make_unique<SettingsFiles>();
  Settings settings_;
  Config config_;
};

}  // namespace hf::cli
