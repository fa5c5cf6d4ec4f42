#include "cli/doctor/doctor.hpp"

#include <unistd.h>

#include "cli/doctor/findings.hpp"
#include "cli/failure.hpp"
#include "cli/preload.hpp"

namespace hf::cli {
namespace {

Config examine_options(Findings& findings) {
  Config config;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    Complaint complaint;
    std::string_view assignment = *entry;
    if (!assignment.starts_with(option_prefix) || apply_variable(assignment, config, complaint)) continue;
    findings.add("options", Health::problem, std::string(complaint.view()),
                 "unset " + shell_word(take_until(assignment, "=")));
  }
  return config;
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
  const Config config = examine_options(findings);
  examine_host(findings, arguments.buffer_bytes);
  if (!arguments.tests_gpu) examine_gpus(findings, config);
  const bool has_passed = !arguments.tests_gpu || test_gpu(findings, config);
  examine_rdma(findings, arguments.buffer_bytes);
  const auto& document = findings.document;
  fmt::print("{}", arguments.is_json ? document.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n'
                                     : checks_text(document["checks"]));
  if (std::fflush(stdout) != 0) throw Failure(1, "cannot write to standard output: {}", std::strerror(errno));
  return has_passed ? 0 : 1;
}

}  // namespace hf::cli
