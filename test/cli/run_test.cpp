// The hugefirst command.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "test/harness/command.hpp"

using namespace test;
namespace fs = std::filesystem;

TEST_CASE("help and version") {
  CHECK(hugefirst({"--version"}).out.starts_with("hugefirst 0."));
  CHECK_HAS(hugefirst({"--help"}).out, "report");
  CHECK_HAS(hugefirst({"run", "--help"}).out, "--device-limit AMOUNT");
  for (const Words& words : {Words{},
                             {"run"},
                             {"run", "--"},
                             {"walk"},
                             {"run", "--polcy", "off", "true"},
                             {"run", "--policy"},
                             {"report"}}) {
    const Outcome outcome = hugefirst(words);
    CHECK((outcome.status == 2 && outcome.out.empty() && !outcome.err.empty()));
  }
}

TEST_CASE("run prints one summary for the whole job") {
  const TemporaryFolder folder;
  const Outcome outcome =
      hugefirst({"run", "--policy", "normal-only", "--", "sh", "-c", "\"$0\" churn 2; \"$0\" churn 3; echo out", micro},
                "STATS=1 & +TMPDIR=" + folder / "");
  CHECK(outcome.out == "out\n");
  CHECK(outcome.err.starts_with("hugefirst: sh (3 processes; peak of the largest)\n"));
  CHECK(split(outcome.err, "hugefirst:").size() == 2);
  CHECK_HAS(outcome.err, "normal_only");
  CHECK(fs::is_empty(folder / ""));
  CHECK(hugefirst({"run", "--quiet", "--", micro, "churn", "1"}).err.empty());
}

TEST_CASE("run hands the program its arguments untouched") {
  const std::string expected = "[a,b]||--quiet|--|$HOME *|";
  CHECK(hugefirst({"run", "-q", "--", "printf", "%s|", "[a,b]", "", "--quiet", "--", "$HOME *"}).out == expected);
  CHECK(hugefirst({"run", "-q", "printf", "%s|", "[a,b]", "", "--quiet", "--", "$HOME *"}).out == expected);
  CHECK(hugefirst({"run", "-q", "printf", "%s|", "report", "--help", "--version", "++", "run"}).out ==
        "report|--help|--version|++|run|");
}

TEST_CASE("run passes exit status and signals through") {
  for (const std::string flag : {"--quiet", "--policy=huge_first"}) {
    CHECK(hugefirst({"run", flag, "--", "sh", "-c", "exit 37"}).status == 37);
    CHECK(hugefirst({"run", flag, "--", "sh", "-c", "kill -SEGV $$"}).status == -SIGSEGV);
    CHECK(hugefirst({"run", flag, "--", "no-such-program"}).status == 127);
    CHECK(hugefirst({"run", flag, "--", "/etc/passwd"}).status == 126);
    for (const int signal : {SIGTERM, SIGUSR1, SIGHUP}) {
      Process process(command({"run", flag, "--", "sh", "-c",
                               "trap 'exit 9' TERM USR1 HUP; echo ready; while :; do sleep 0.05; done"}),
                      "bare");
      process.wait_for_output("ready");
      kill(process.pid(), signal);
      CHECK(process.finish().status == 9);
    }
    const Words signal_state = {"grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"};
    Words wrapped = {"run", flag, "--"};
    wrapped.insert(wrapped.end(), signal_state.begin(), signal_state.end());
    CHECK(hugefirst(wrapped).out == run(signal_state, "bare").out);
  }
}

TEST_CASE("run refuses a bad option before it starts anything") {
  const std::vector<std::pair<Outcome, std::string>> refusals = {
      {hugefirst({"run", "--threshold", "lots", "--", "echo", "ran"}), "--threshold lots: expected a size"},
      {hugefirst({"run", "--rules", "size>1Q policy=1", "--", "echo", "ran"}), "column 1 (size>1Q)"},
      {hugefirst({"run", "--", "echo", "ran"}, "POLICY=fast"), "HUGEFIRST_POLICY=fast: expected huge_first"},
      {hugefirst({"run", "--", "echo", "ran"}, "POLCY=off"), "no such option"}};
  for (const auto& [outcome, words] : refusals) {
    CHECK((outcome.status == 2 && outcome.out.empty()));
    CHECK_HAS(outcome.err, words);
  }
  CHECK(hugefirst({"run", "--policy", "off", "--", "printenv", "HUGEFIRST_POLICY"}, "POLICY=fast").out == "off\n");
}

TEST_CASE("run adds to an existing preload") {
  const std::string ours = built("lib/libhugefirst.so"), other = built("test/wrapping_preload.so");
  CHECK(hugefirst({"run", "printenv", "LD_PRELOAD"}, "+LD_PRELOAD=" + other + " " + ours).out ==
        ours + ':' + other + '\n');
}

TEST_CASE("run finds its library in a moved folder with a space") {
  const TemporaryFolder folder;
  fs::create_directories(folder / "a b/bin");
  fs::copy(built("bin/hugefirst"), folder / "a b/bin");
  const Words words = {
      folder / "a b/bin/hugefirst", "run", "--hooks", "fail nth=100000", "--", "cat", "/proc/self/maps"};
  CHECK_HAS(run(words, "bare").err, "cannot find libhugefirst.so");
  fs::copy(built("lib"), folder / "a b/lib", fs::copy_options::recursive);
  const Outcome outcome = run(words, "bare");
  CHECK_HAS(outcome.out, folder / "a b/lib/libhugefirst.so");
  CHECK_HAS(outcome.out, folder / "a b/lib/hugefirst/fail.so");
}

TEST_CASE("run says when the preload cannot apply") {
  const Outcome outcome = hugefirst({"run", "--", built("test/static_program")});
  CHECK((outcome.status == 0 && outcome.out == "own heap\n"));
  CHECK_HAS(outcome.err, "static_program is statically linked, so the preload cannot apply");

  const TemporaryFolder folder;
  write_file(folder / "script", "#! " + built("test/static_program") + " -x\n");
  fs::permissions(folder / "script", fs::perms::owner_all);
  CHECK_HAS(hugefirst({"run", folder / "script"}).err, "statically linked");

  // Root has to give a file away to make it count as setuid. Anyone else finds one that is root's.
  std::string privileged = "/usr/bin/passwd";
  if (getuid() == 0) {
    fs::copy_file("/bin/true", privileged = folder / "true");
    REQUIRE((chown(privileged.c_str(), 65534, 65534) == 0 && chmod(privileged.c_str(), 04755) == 0));
  }
  CHECK_HAS(hugefirst({"run", "--", privileged, "--help"}).err, "is setuid, so the preload cannot apply");
}

TEST_CASE("run says when huge_only has no source") {
  CHECK_HAS(
      hugefirst({"run", "--policy", "huge_only", "true"}, "no_thp").err,
      "huge_only has no source of huge pages, so its host allocations will fail: transparent huge pages are disabled");
  CHECK_HAS(hugefirst({"run", "-q", "--rules", "size>1G policy=huge_only", "true"}, "no_thp").err, "no source");
  CHECK(hugefirst({"run", "-q", "--device-policy", "huge_only", "true"}, "no_thp").err.empty());
}

TEST_CASE("report sums the files of a job") {
  const TemporaryFolder folder;
  for (const char* const rank : {"0", "1"}) {
    run({built("test/micro"), "churn", "4"},
        "POLICY=huge_first & no_thp & STATS=" + folder / "rank-%r.json" + " & +OMPI_COMM_WORLD_RANK=" + rank);
  }
  CHECK(fs::exists(folder / "rank-1.json"));
  const Outcome outcome = hugefirst({"report", folder / ""});
  CHECK_HAS(outcome.out, "micro (2 processes");
  CHECK_HAS(outcome.out, "fall-backs                        8\n");
  CHECK_HAS(outcome.out, "note: transparent huge pages are disabled");
  CHECK(hugefirst({"report", folder / "none.json"}).err ==
        "hugefirst: cannot read " + folder / "none.json" + ": No such file or directory\n");
}

TEST_CASE("a signal to the whole group arrives once") {
  const char* const counter = R"(import os, signal, time
seen = []
for number in (signal.SIGINT, signal.SIGHUP): signal.signal(number, lambda *_: seen.append(1))
os.kill(0, signal.SIGINT)
print(os.getpgrp(), "ready", flush=True)
for _ in range(125): time.sleep(0.02)
print(len(seen)))";
  Words words = command({"run", "--", "/usr/bin/python3", "-c", counter});
  words.insert(words.begin(), "setsid");
  Process process(words, "bare");
  process.wait_for_output("ready");
  for (const pid_t target : {process.pid(), -process.pid(), process.pid()}) {
    usleep(400'000);
    kill(target, SIGINT);
    kill(target, SIGHUP);
  }
  CHECK(process.finish().out == std::to_string(process.pid()) + " ready\n7\n");
}

TEST_CASE("relative paths hold for children in other folders") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "a b");
  fs::copy(built("test/watcher.so"), folder / "a b");
  const Outcome outcome = run({"env", "-C", folder / "a b", built("bin/hugefirst"), "run", "-q", "--hooks",
                               "./watcher.so x; fail nth=99999", "--stats", "s.json", "--", "env", "-C", "/", "true"},
                              "bare");
  CHECK((outcome.err.empty() && outcome.out.starts_with("[x] saw") && fs::exists(folder / "a b/s.json")));
  CHECK(run({"sh", "-c", "(echo kept; HUGEFIRST_STATS=/dev/stdout /bin/true) > \"$0\"; cat \"$0\"", folder / "out"})
            .out.starts_with("kept\n{"));
}

TEST_CASE("completion and the man page know every command and flag") {
  const auto completed = [](const std::string& line) {
    const std::string script = R"(source "$0"; COMP_WORDS=("$1" )" + line +
                               R"(); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _hugefirst "$1"; echo "${COMPREPLY[*]}")";
    return split(
        split(run({"bash", "-c", script, SOURCE_DIR "/packaging/completion.bash", built("bin/hugefirst")}, "bare").out,
              "\n")
            .at(0),
        " ");
  };
  CHECK(completed("t") == Words{"tune", "trace", "top"});
  CHECK(completed("run --policy huge_o") == Words{"huge_only", "huge_only_p2p"});
  CHECK(completed("run --device-") ==
        Words{"--device-policy", "--device-limit", "--device-group", "--device-reserve", "--device-cache"});
  std::string page = read_file(SOURCE_DIR "/packaging/hugefirst.1");
  std::erase(page, '\\');
  for (const std::string& name : completed("''")) {
    if (name.starts_with('-')) continue;
    CHECK_HAS(page, "hugefirst " + name);
    for (const std::string& flag : completed(name + " --")) CHECK_HAS(page, flag);
  }
}

TEST_CASE("a slip of the hand gets a suggestion") {
  CHECK_HAS(hugefirst({"help", "run"}).out, "--device-limit AMOUNT");
  for (const auto& [words, meant] :
       std::vector<std::pair<Words, std::string>>{{{"rnu", "true"}, "run"},
                                                  {{"help", "docter"}, "doctor"},
                                                  {{"run", "--polcy=auto", "true"}, "--policy"},
                                                  {{"report", "--jsno"}, "--json"},
                                                  {{"tune", "--round", "3", "true"}, "--rounds"},
                                                  {{"run", "--hooks", "frobid", "true"}, "forbid"}}) {
    const Outcome outcome = hugefirst(words);
    CHECK(outcome.status == 2);
    CHECK_HAS(outcome.err, "did you mean " + meant + '?');
  }
}

TEST_CASE("a path may start with a tilde, and its extension chooses the report's form") {
  const TemporaryFolder folder;
  const std::string home = "+HOME=" + folder / "";
  CHECK(hugefirst({"run", "-q", "--stats=~/s/", "--trace=~/t", "--host-limit=unlimited", "true"}, home).err.empty());
  CHECK(hugefirst({"trace", "--output=~/u", "true"}, home).status == 0);
  CHECK(hugefirst({"report", folder / "t", "--diff=~/u", "--output=~/out.html"}, home).status == 0);
  CHECK_HAS(read_file(folder / "out.html"), "<html");
  for (int time = 0; time < 2; ++time)
    CHECK(hugefirst({"report", folder / "s", "-o", folder / "s/all.json"}).status == 0);
  CHECK_HAS(read_file(folder / "s/all.json"), "\"resident\": {");
}

TEST_CASE("forbid fails a run that it would not check, and names functions that are not exported") {
  for (const auto& [hook, cause] : {std::pair("forbid sise>1M", "unknown term"),
                                    {"forbid action=abrot", "takes report or abort"},
                                    {"forbid after=soon", "after takes a count"},
                                    {"forbid,size>1.5M", "arguments with spaces"},
                                    {"frobid", "did you mean forbid?"}}) {
    for (const Outcome& outcome :
         {hugefirst({"run", "--hooks", hook, "echo", "ran"}), run({"echo", "ran"}, std::string("HOOKS=") + hook)}) {
      CHECK((outcome.status == 2 && outcome.out.empty() && split(outcome.err, "\n").size() == 1));
      CHECK_HAS(outcome.err, cause);
    }
  }
  const std::string report = hugefirst({"run", "-q", "--hooks", "forbid size>1M", micro, "churn", "1"}).err;
  CHECK((contains(report, "test/micro+0x") && !contains(report, "no symbol") && !contains(report, "(_Z")));
}

TEST_CASE("under gdb the program stops at its breakpoints") {
  NEED("ptrace");
  const Outcome outcome = run({"gdb", "-nx", "-batch", "-ex", "set breakpoint pending on", "-ex",
                               "break hugefirst_version", "-ex", "run", "--args", built("bin/hugefirst"), "run", "--",
                               "/usr/bin/python3", "-c", "import ctypes; ctypes.CDLL(None).hugefirst_version()"},
                              "bare");
  CHECK_HAS(outcome.out, "Breakpoint 1, ");
  CHECK_HAS(outcome.err, "set exec-wrapper hugefirst run");
}
