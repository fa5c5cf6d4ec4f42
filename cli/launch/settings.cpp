#include "cli/launch/settings.hpp"

#include "cli/common/failure.hpp"
#include "cli/launch/preflight.hpp"
#include "cli/launch/preload.hpp"

namespace hf::cli {

ProgramSettings::ProgramSettings(const std::filesystem::path& program, char** environment) {
  for (char** entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
    Complaint complaint;
    std::string_view assignment = *entry;
    if (assignment.starts_with(option_prefix) && !settings_.read_variable(assignment, complaint))
      bad_variables.push_back({std::string(take_until(assignment, "=")), std::string(complaint.view())});
  }
  if (const Config given = settings_.as_given(); given.reads_settings_files) {
    std::error_code ignored;
    const std::string real_path = std::filesystem::canonical(interpreter_or_self(program), ignored);
    // Nearly always none of it is touched.
    const auto buffer = std::make_unique_for_overwrite<std::array<char, MiB>>();
    Writer problems(*buffer);
    Complaint unreadable;
    for (const SettingsFile& file :
         {files_->read_sites(problems), files_->read_own(given.settings_path, variable("HOME"), unreadable)}) {
      if (!file.path.empty()) paths.emplace_back(file.path);
      settings_.read_file(file, {real_path, program.native()}, Settings::Checked::all_lines, problems);
    }
    if (!unreadable.view().empty())
      bad_variables.push_back({"HUGEFIRST_CONFIG", fmt::format("HUGEFIRST_CONFIG: {}", trim(unreadable.view()))});
    for (std::string_view lines = problems.view(); !lines.empty();) file_problems.emplace_back(take_until(lines, "\n"));
  }
  config_ = settings_.as_given();
}

std::string ProgramSettings::source_of(std::string_view name) const {
  const Setting setting = of(name);
  if (setting.layer == Layer::variable) return fmt::format("{}{}", option_prefix, name);
  return setting.value.empty() ? "default" : fmt::format("{}:{}", setting.file, setting.line);
}

}  // namespace hf::cli
