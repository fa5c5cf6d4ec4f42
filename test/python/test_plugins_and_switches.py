import json
import re
from pathlib import Path

import pytest

PLUGIN = """
    #include <hugefirst/hook.h>
    #include <stdio.h>
    static unsigned long blocks, is_gone;
    static int allocate(void* unused, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next) {
      return ++blocks, hugefirst_next_allocate(next, request, block);
    }
    static void add_rows(void* label) {
      hugefirst_set_row(label, blocks, 0);
      hugefirst_set_row("largest", 4 << 20, HUGEFIRST_ROW_BYTES | HUGEFIRST_ROW_HIGHEST);
    }
    static void speak(void* unused) { fprintf(stderr, "at exit, %s\\n", is_gone ? "too late" : "in time"); }
    __attribute__((destructor)) static void destroy(void) { is_gone = 1; }
    static const char* start(int count, char** words) {
      const hugefirst_hook hook = {HUGEFIRST_INTERFACE_VERSION, HUGEFIRST_HOST, 4 << 20, allocate};
      hugefirst_hook_register(&hook);
      hugefirst_at_exit(add_rows, "large \\"blocks\\"", HUGEFIRST_AT_QUICK_EXIT_TOO);
      hugefirst_at_exit(speak, NULL, 0);
      return NULL;
    }
    HUGEFIRST_PLUGIN(start);
    """
JOB = ["python", "-c", "import os\nchild = os.fork()\nbytearray(4 << 20)\nos.wait() if child else os._exit(0)"]


def test_a_plugin_has_its_say_at_exit(here):
    here.compile("count.so", PLUGIN, "-shared", "-fPIC")
    said = here.run("hugefirst", "run", "--hooks", "count.so", "--stats", "s.json", "--", *JOB)
    assert said.count("at exit, in time") == 1 and '  large "blocks": 2\n  largest: 4 MiB\n' in said
    assert json.loads((here.folder / "s.json").read_text())["plugin_rows"][0]["value"] == 2
    assert "at exit, in time" in here.run("hugefirst", "trace", "--hooks", "count.so", "--", *JOB)


def test_a_missing_plugin_stops_the_command(here):
    for command in "run", "trace":
        said = here.run("hugefirst", command, "--hooks", "./missing.so", "--", "echo", "it ran", status=2)
        assert "missing.so" in said and "it ran" not in said


def test_a_switch_never_becomes_a_file(here):
    for name, value, words in [("TRACE", '"0"', ""), ("TRACE", "n", ""), ("TRACE", "Disabled", ""),
                               ("TRACE", "2", "write ./2"), ("STATS", "'1'", "allocations"),
                               ("STATS", "y", "allocations"), ("STATS", "stderr", "allocations"),
                               ("STATS", "stdout", "write ./stdout")]:
        said = here.run("/bin/true", LD_PRELOAD=here.library, **{f"HUGEFIRST_{name}": value})
        assert words in said and bool(said) == bool(words)
        assert [path.name for path in here.folder.iterdir()] == ["tmp"]


def test_doctor_knows_a_static_program(here):
    here.compile("service", "int main(void) {}", "-static")
    assert "the preload cannot apply" in here.run("hugefirst", "doctor", "./service")


def test_nothing_claims_huge_pages_in_a_sandbox_that_ignores_advice(here):
    here.compile("sandbox", """
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/mman.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char** words) {
          struct sock_filter code[] = {
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 32), BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, MADV_HUGEPAGE, 0, 1),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          struct sock_fprog program = {6, code};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? 99 : execvp(words[1], words + 1);
        }
        """)
    if "[always]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        pytest.skip("this kernel gives huge pages without advice")
    assert "accepts advice on huge pages and ignores it" in here.run("./sandbox", "hugefirst", "doctor")
    fill = "b = b'x' * (64 << 20); print([l for l in open('/proc/self/smaps_rollup') if 'AnonHuge' in l][0].split()[1])"
    for policy in "auto", "huge_first":
        said = here.run("./sandbox", "hugefirst", "run", "--policy", policy, "--trace", f"./{policy}", "--",
                        "python", "-c", fill)
        assert said.startswith("0\n") and not re.search(r"[1-9]\d*%.* huge|got huge pages +[1-9]", said), said
        assert here.report(policy)["host"]["huge_allocations"] == 0
