// libFuzzer's entry to the parsers of options, settings files, rules and plugin lists.
#include "core/options.hpp"

#include <cstdlib>
#include <string>

#include "core/rule.hpp"
#include "core/settings.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hf;
  const std::string assignment = std::string(option_prefix) + std::string(data, data + size);
  Settings settings;
  Complaint complaint, problems;
  settings.read_file({"file", after(assignment, option_prefix.size())}, {"/bin/a", "b"}, Settings::Checked::all_lines,
                     problems);
  settings.read_variable(assignment, complaint);
  const Config config = settings.config();
  if (complaint.view().find('\n') != std::string_view::npos || !config.policy(Space::host).is_valid()) std::abort();
  // What was accepted has to parse again, as it does when the library starts.
  std::string_view list = config.rules;
  for (std::string_view text; !(text = take_entry(list)).empty();) {
    Rule rule;
    if (parse_rule(text, rule)) std::abort();
    rule.match.admits_module("/usr/lib/libexample.so.1");
  }
  return 0;
}
