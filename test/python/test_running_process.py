"""hugefirst trace --pid"""
import os
import re
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

MIB = 1 << 20

# Each line on its input makes it leak, and it answers when it has.
SERVER = """
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <sys/prctl.h>
    #include <sys/wait.h>
    #include <unistd.h>
    __attribute__((noinline)) void leak(void) { for (int i = 0; i < 20480; ++i) memset(malloc(2000), 1, 2000); }
    int main(void) {
      prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
      free(memset(malloc(500 << 20), 1, 500 << 20));
      memset(malloc(64 << 20), 1, 64 << 20);
      memset(mmap(NULL, 32 << 20, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, 32 << 20);
      for (int order = '\\n'; order != EOF; order = getchar()) {
        if (order == 'l') leak();
        if (order == 'f' && fork() == 0) leak(), _exit(0);
        if (order == 'f') wait(NULL);
        if (order == '\\n') puts("done"), fflush(stdout);
      }
    }
    """


def tell(server, orders):
    print(orders, file=server.stdin, flush=True)
    assert server.stdout.readline() == "done\n"


def start_server(here, **variables):
    here.compile("server", SERVER)
    server = here.start("./server", **{"LD_PRELOAD": here.library, **variables})
    assert server.stdout.readline() == "done\n"
    return server


def attach(here, server, *words):
    command = here.start("hugefirst", "trace", "--pid", server.pid, *words)
    assert command.stderr.readline().startswith("hugefirst: tracing")
    return command


def end(command):
    command.send_signal(signal.SIGINT)
    said = command.communicate(timeout=30)[1]
    assert command.returncode == 0, said
    return said


def is_recording(server):
    return ".trace" in Path(f"/proc/{server.pid}/maps").read_text()


@pytest.mark.parametrize("variables", [{}, {"HUGEFIRST_POLICY": "off"}, {"HUGEFIRST_STATS": "/dev/null"},
                                       {"HUGEFIRST_HOOKS": "fail nth=999999999"}, {"HUGEFIRST_HOST_LIMIT": "8G"}],
                         ids=str)
def test_it_records_from_now_on_and_the_process_goes_on(here, variables):
    server = start_server(here, **variables)
    descriptors = os.listdir(f"/proc/{server.pid}/fd")
    for folder, times in ("first", 1), ("second", 2):
        command = attach(here, server, "-o", folder)
        tell(server, "l" * times)
        assert "Already resident when the trace began" in end(command)
        tell(server, "l")
        assert not is_recording(server)
        document = here.report(folder)
        assert document["processes"][0]["ending"] == "detached"
        leaked = document["host"]["sites"]["leaked"][0]
        assert leaked["frames"][0]["function"] == "leak"
        assert leaked["leaked_bytes"] == pytest.approx(times * 39 * MIB, rel=0.45)
    document = here.report("first")
    assert document["resident"]["peak_bytes"] < 400 * MIB and document["resident"]["job"]["peak_bytes"] < 400 * MIB
    before = document["resident"]["already_resident"]
    assert before["malloc"] == pytest.approx(64 * MIB, rel=0.1)
    assert 20 * MIB < before["shared"] <= 33 * MIB  # Pages that are being collapsed are not mapped meanwhile.
    assert os.listdir(f"/proc/{server.pid}/fd") == descriptors
    assert server.communicate() == ("", "") and server.returncode == 0


def test_an_idle_process_still_gets_its_account(here):
    server = start_server(here)
    said = here.run("hugefirst", "trace", "--pid", server.pid, "--for", "0.2s", "-o", "t")
    assert re.search(r"of heaps and mappings, [23]\d(\.\d)? MiB of shared memory", said)
    tell(server, "l")
    assert not is_recording(server) and len(list((here.folder / "t").glob("*.trace"))) == 1
    server.communicate()


def test_children_are_followed_and_an_exit_ends_the_command(here):
    server = start_server(here)
    command = attach(here, server, "-o", "t")
    tell(server, "lf")
    server.communicate()
    assert f"{server.pid} has ended" in command.communicate(timeout=30)[1]
    assert [process["ending"] for process in here.report("t")["processes"]] == ["exited"] * 2


def test_a_killed_command_leaves_no_trace_running(here):
    server = start_server(here)
    command = attach(here, server)
    tell(server, "l")
    assert "another hugefirst trace --pid" in here.run("hugefirst", "trace", "--pid", server.pid, status=1)
    command.kill()
    tell(server, "l")
    assert is_recording(server)
    time.sleep(10.5)
    tell(server, "l")
    assert not is_recording(server)
    assert server.communicate() == ("", "")


@pytest.mark.parametrize("variables, reason", [({"LD_PRELOAD": ""}, "started without hugefirst"),
                                               ({"HUGEFIRST_ENABLED": "0"}, "turned off"),
                                               ({"HUGEFIRST_TRACE": "own"}, "writes a trace already")])
def test_a_refusal_says_why(here, variables, reason):
    server = start_server(here, **variables)
    said = here.run("hugefirst", "trace", "--pid", server.pid, "-o", "t", status=1)
    assert reason in said and said.count("\n") == 1 and not (here.folder / "t").exists()
    tell(server, "l")
    server.communicate()
    assert "no such process" in here.run("hugefirst", "trace", "--pid", server.pid, status=1)
    for words in ["--pid", "x"], ["--pid", "1", "--for", "soon"], ["--for", "1s", "true"], ["--pid", "1", "true"]:
        assert here.run("hugefirst", "trace", *words, status=2).count("\n") == 1


def test_root_may_trace_another_user_and_not_the_reverse(here):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    here.compile("server", SERVER)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        for path in here.folder / "server", here.library, here.build / "bin/hugefirst":
            shutil.copy(path, folder)
        here.folder = Path(folder)
        servers = [here.start("./server", user=user, LD_PRELOAD=f"{folder}/libhugefirst.so") for user in (65534, 0)]
        assert [server.stdout.readline() for server in servers] == ["done\n"] * 2
        assert "it is another user's" in here.run("./hugefirst", "trace", "--pid", servers[1].pid, user=65534, status=1)
        staged = set(Path("/tmp").glob("hugefirst-??????"))
        command = attach(here, servers[0], "-o", "t")
        tell(servers[0], "l")
        assert "leak (server.c:8)" in end(command)
        assert set(Path("/tmp").glob("hugefirst-??????")) <= staged
        assert [server.communicate() for server in servers] == [("", "")] * 2
