#include "cli/doctor/doctor.hpp"

#include <unistd.h>

#include "cli/common/failure.hpp"
#include "cli/common/table.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/launch/child.hpp"
#include "cli/launch/preflight.hpp"

namespace hf::cli {
namespace {

// Only those that something has set, unless a program was named.
std::string settings_text(const nlohmann::ordered_json& settings, const std::string& program) {
  std::vector<Row> rows;
  for (const auto& [name, setting] : settings.items()) {
    if (setting["source"] != "default" || !program.empty())
      rows.push_back(
          {name, printable(setting["source"].get<std::string>()), printable(setting["value"].get<std::string>())});
  }
  if (rows.empty()) return "";
  return fmt::format("\nSettings {}:\n{}",
                     program.empty() ? "that are not the default (hugefirst doctor PROGRAM shows all of a program's)"
                                     : "for " + printable(program),
                     table_text(rows, 3));
}

std::string checks_text(const nlohmann::ordered_json& checks) {
  std::string text;
  int problems = 0;
  for (const auto& check : checks) {
    const std::string status = check["status"];
    problems += status == "problem" ? 1 : 0;
    text += fmt::format("{:<8} {:<14} {}\n", status, check["name"].get<std::string>(),
                        printable_line(check["finding"].get<std::string>()));
    if (check["fix"].is_string())
      text +=
          fmt::format("{:>23} {}\n",
                      status == "note" ? "if you need it:" : "fix:", printable_line(check["fix"].get<std::string>()));
  }
  if (problems == 0) return text + "\nNothing here holds hugefirst back. Next: hugefirst tune -- PROGRAM\n";
  return text + fmt::format("\n{} {} to fix first.\n", problems, problems == 1 ? "problem" : "problems");
}

}  // namespace

int doctor(const DoctorArguments& arguments) {
  Findings findings;
  const std::filesystem::path program = arguments.program.empty() ? "" : find_program(arguments.program);
  if (const auto obstacle = program.empty() ? std::nullopt : preload_obstacle(program))
    findings.add("program", Health::problem, *obstacle + ", so the preload cannot apply");
  const ProgramSettings settings(program);
  const Config& config = settings.config();
  examine_settings(findings, settings);
  examine_host(findings, arguments.buffer_bytes);
  if (!arguments.tests_gpu) examine_gpus(findings, config);
  const bool has_passed = !arguments.tests_gpu || test_gpu(findings, config);
  examine_rdma(findings, arguments.buffer_bytes);
  const auto& document = findings.document;
  fmt::print("{}", arguments.is_json
                       ? document.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'
                       : checks_text(document["checks"]) + settings_text(document["settings"], arguments.program));
  if (std::fflush(stdout) != 0) throw Failure(1, "cannot write to standard output: {}", std::strerror(errno));
  return has_passed ? 0 : 1;
}

}  // namespace hf::cli
