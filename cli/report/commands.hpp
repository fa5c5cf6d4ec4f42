// hugefirst report and hugefirst export. Each returns its exit status.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/inputs.hpp"
#include "cli/trace/moment.hpp"

namespace hf::cli {

inline constexpr int condition_status = 3;

struct ReportArguments {
  std::vector<std::string> paths, conditions, binaries;
  std::string earlier_path, output;
  bool is_json = false, is_html = false, is_full = false, keeps_interpreter = false;
  std::optional<std::size_t> top, depth;
  TimeRange range;
  RunChoice run;
};

struct ExportArguments {
  std::vector<std::string> paths, binaries;
  std::string format, output, space, figure = "peak_bytes";
  bool keeps_interpreter = false;
  TimeRange range;
  RunChoice run;
};

int report(ReportArguments arguments);
int export_traces(const ExportArguments& arguments);

}  // namespace hf::cli
