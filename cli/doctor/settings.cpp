#include "cli/launch/settings.hpp"

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/launch/preload.hpp"

namespace hf::cli {

void examine_settings(Findings& findings, const ProgramSettings& settings) {
  for (const auto& [name, complaint] : settings.bad_variables)
    findings.add("options", Health::problem, complaint, "unset " + shell_word(name));
  for (const std::string& problem : settings.file_problems) findings.add("settings", Health::problem, problem);
  for (const std::string& path : settings.paths) findings.add("settings", Health::ok, path);
  findings.document["settings_files"] = settings.paths;
  for (const Option& option : options()) {
    if (option.help.empty()) continue;
    const std::string_view value = trim(settings.of(option.name).value);
    findings.document["settings"][std::string(option.name)] = {{"value", value.empty() ? option.fallback : value},
                                                               {"source", settings.source_of(option.name)}};
  }

  const auto everywhere = system_wide_preload();
  findings.document["system_wide_preload"] = everywhere ? nlohmann::ordered_json(*everywhere) : nullptr;
  if (!everywhere) return;
  // That is what a program with no environment gets.
  const ProgramSettings sites = ProgramSettings::without_variables();
  const Policy policy = sites.config().policy(Space::host);
  const bool swells =
      sites.config().is_enabled && !policy.is_off() && !policy.is_auto() && policy.page_rule() != PageRule::normal_only;
  findings.add("preload", swells ? Health::problem : Health::note,
               fmt::format("{} loads {} into every program, by default under {}{}", system_preload_list, *everywhere,
                           policy_name(policy).view(), swells ? ", which makes sparse blocks resident" : ""),
               swells ? fmt::format("put POLICY = auto at the top of {}", site_settings_path) : "");
}

}  // namespace hf::cli
