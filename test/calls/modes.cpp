#include "test/calls/modes.hpp"

#include <glob.h>
#include <malloc.h>

#include <cstring>

#include "test/harness/kernel.hpp"

namespace test {
namespace {

// The file of statistics for the processes that this one starts. Their children add to its name.
class StatisticsFile {
 public:
  ~StatisticsFile() {
    glob_t found{};
    glob((stem_ + "*").c_str(), 0, nullptr, &found);
    for (std::size_t i = 0; i < found.gl_pathc; ++i) unlink(found.gl_pathv[i]);
    globfree(&found);
  }

  std::string setting() const { return "STATS=" + stem_ + "json"; }

 private:
  std::string stem_ =
      std::filesystem::temp_directory_path() / ("hugefirst-test-statistics-" + std::to_string(getpid()) + ".");
};

std::string with_statistics() {
  static const StatisticsFile file;
  return file.setting();
}

}  // namespace

Settings each_observer() {
  return {"bare",
          "POLICY=huge_first",
          "POLICY=auto",
          with_statistics(),
          "TRACE=@ & TRACE_SAMPLE=0",
          "POLICY=auto & TRACE=@ & " + with_statistics(),
          "POLICY=auto & TRACE=@ & TRACE_SAMPLE=0 & TRACE_LIMIT=16M"};
}

Settings each_mode() { return each_observer() + "POLICY=normal_only" + "POLICY=huge_only" + "HOST_LIMIT=8G"; }

Settings each_heap() {
  return {"bare",          "POLICY=huge_first",
          "POLICY=auto",   "POLICY=huge_only",
          "HOST_LIMIT=8G", "POLICY=normal_only & TRACE=@ & " + with_statistics()};
}

std::string own_settings() {
  std::string settings = is_preloaded() ? "" : "bare";
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("HUGEFIRST_"))
      settings += (settings.empty() ? "" : " & ") + std::string(*entry + std::strlen("HUGEFIRST_"));
  }
  return settings;
}

void begin_scenario() {
  if (option("POLICY") == "huge_only") need_thp();
  start_watch();
}

void fix_glibc_threshold() {
  if (is_preloaded() && option("POLICY") != "off" && option("HOST_POLICY") != "off") return;
  mallopt(M_MMAP_THRESHOLD, 8 * KiB);
  mallopt(M_TOP_PAD, 0);
  malloc_trim(0);
}

}  // namespace test
