// Running a program with tracing on, and reading what it left.
#pragma once

#include <sys/stat.h>

#include "cli/report/document.hpp"
#include "test/harness/catch.hpp"
#include "test/harness/process.hpp"

namespace test {

using hf::cli::Event;
using hf::cli::Json;
using hf::trace::Op;

inline constexpr std::uint64_t mebibyte = hf::MiB;

inline Words subject(const std::string& name, Words arguments = {}) {
  arguments.insert(arguments.begin(), {built("test/trace_subjects"), "--body", name});
  return arguments;
}

inline Outcome run_command(Words words) {
  words.insert(words.begin(), built("bin/hugefirst"));
  return run(words, "bare");
}

class Traced {
 public:
  explicit Traced(const Words& command, const std::string& settings = "")
      : outcome(run(command, "TRACE_SAMPLE=0 & TRACE=" + folder() + " & " + settings)) {}

  std::string folder() const { return scratch / "traces/of a job"; }
  std::vector<std::filesystem::path> files() const { return hf::cli::traces_in(folder()); }
  bool ran_cleanly() const { return outcome.status == 0 && outcome.err.empty(); }

  Outcome report(Words arguments = {}) const {
    arguments.insert(arguments.begin(), {"report", "--full", folder()});
    return run_command(arguments);
  }

  Json json(Words arguments = {}) const {
    arguments.emplace_back("--json");
    return Json::parse(report(arguments).out);
  }

  std::vector<Event> events(std::size_t process = 0) {
    hf::cli::TraceFile file(hf::cli::open_job(files()).processes.at(process).path);
    hf::cli::Replay replay(file, tree_);
    std::vector<Event> all;
    while (const Event* const event = replay.next()) all.push_back(*event);
    CHECK(file.ending() != hf::cli::Ending::damaged);
    return all;
  }

  std::vector<Event> allocations_of(std::uint64_t size, std::size_t process = 0) {
    std::vector<Event> found = events(process);
    std::erase_if(found, [&](const Event& event) { return event.op != Op::allocate || event.size() != size; });
    return found;
  }

  // Its functions, innermost first, each followed by a space.
  std::string names_in(hf::cli::StackId stack) {
    std::string names;
    for (const auto* symbol : symbols_.frames_of(stack)) names += symbol->function + ' ';
    return names;
  }

  // Of the first allocation of this size.
  std::string stack_of(std::uint64_t size) { return names_in(allocations_of(size).at(0).stack()); }

  const TemporaryFolder scratch;
  const Outcome outcome;

 private:
  hf::cli::CallTree tree_;
  hf::cli::Symbols symbols_{tree_};
};

}  // namespace test
