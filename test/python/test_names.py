"""Traces that travel, and generated code."""
import ctypes.util
import json
import shutil

import pytest

SOLVER = """
    #include <stdlib.h>
    #include <string.h>
    __attribute__((noinline)) static void build_index(void) { memset(malloc(20 << 20), 1, 20 << 20); }
    int main(void) { build_index(); }
    """
NAMED = "build_index (solver.c:3)"


def test_trace_stores_the_names(here):
    here.compile("solver", SOLVER)
    here.run("hugefirst", "trace", "-o", "t", "--", "./solver")
    (here.folder / "solver").unlink()
    (here.folder / "t").rename(here.folder / "laptop")
    said = here.run("hugefirst", "report", "laptop")
    assert NAMED in said and "no names" not in said
    assert NAMED in here.run("hugefirst", "report", *(here.folder / "laptop").iterdir())
    assert "build_index" in here.run("hugefirst", "export", "-f", "folded", "laptop")
    next((here.folder / "laptop").glob("*.names")).write_text('{"format": 1, "binaries": {"x": [[1, [[2]]]]}}')
    assert "it is damaged" in here.run("hugefirst", "report", "laptop")


@pytest.mark.parametrize("flags", [[], ["-no-pie"], ["-Wl,--build-id=none"]])
def test_a_copy_of_the_binary_serves_and_another_build_does_not(here, flags):
    here.compile("solver", SOLVER, *flags)
    here.run("./solver", LD_PRELOAD=here.library, HUGEFIRST_TRACE="t")
    (here.folder / "copies/deep").mkdir(parents=True)
    shutil.copy(here.folder / "solver", here.folder / "copies/deep")
    here.compile("solver", SOLVER.replace("build_index", "something_else_entirely"), *flags)
    shutil.copy(here.folder / "solver", here.folder / "copies")
    assert "rebuilt or replaced" in here.run("hugefirst", "names", "t", status=1)
    assert NAMED in here.run("hugefirst", "report", "t", "--binaries", "copies")
    assert "no such folder" in here.run("hugefirst", "report", "t", "--binaries", "copy", status=2)
    assert "stored the names" in here.run("hugefirst", "names", "t", "--binaries", "copies")
    assert NAMED in here.run("hugefirst", "report", "t")


@pytest.mark.parametrize("is_there", [False, True])
def test_debuginfod_is_asked_where_it_is_set_up(here, is_there):
    if ctypes.util.find_library("debuginfod") is None:
        pytest.skip("elfutils' libdebuginfod is not installed")
    here.compile("solver", SOLVER, "-Wl,--build-id=0x" + "ab" * 20)
    served = here.folder / "server/buildid" / ("ab" * 20)
    served.mkdir(parents=True)
    here.run("objcopy", "--only-keep-debug", "solver", served / "debuginfo")
    here.run("strip", "solver")
    here.run("hugefirst", "trace", "-o", "t", "--", "./solver", DEBUGINFOD_URLS="")
    if not is_there:
        (here.folder / "solver").unlink()
    assert NAMED in here.run("hugefirst", "report", "t", DEBUGINFOD_URLS=f"file://{here.folder}/server",
                             DEBUGINFOD_CACHE_PATH=str(here.folder / "cache"))


def traced_with_map(here, *words):
    """The names have to outlast the map file."""
    here.run("hugefirst", "trace", "-o", "t", "--", *words)
    here.run("rm", f"/tmp/perf-{here.report('t')['processes'][0]['pid']}.map")
    return here.report("t")


def test_javascript_has_its_functions(here):
    if shutil.which("node") is None:
        pytest.skip("Node.js is not installed")
    here.write("app.js", """
        const kept = [];
        function loadImages() { kept.push(Buffer.alloc(100 << 20, 1)); }
        function main() { loadImages(); }
        main();
        """)
    document = traced_with_map(here, "node", "--perf-basic-prof", "--interpreted-frames-native-stack", "app.js")
    own = [frame["function"] for frame in document["holders"][0]["frames"] if frame.get("generated") == "user"]
    assert own[:2] == ["loadImages (app.js:2)", "main (app.js:3)"], json.dumps(document["holders"][0])


@pytest.mark.parametrize("flags", [["-Xmx512m"], ["-Xmx40g", "-XX:+UseSerialGC"]])
def test_java_has_its_methods_and_its_heap(here, flags):
    if shutil.which("javac") is None:
        pytest.skip("no JDK is installed")
    here.write("App.java", """
        public class App {
          static Object direct, array;
          static void fillDirect() { direct = java.nio.ByteBuffer.allocateDirect(80 << 20); }
          public static void main(String[] words) { array = new byte[200 << 20]; fillDirect(); }
        }
        """)
    here.run("javac", "App.java")
    document = traced_with_map(here, "java", *flags, "-Xcomp", "-XX:TieredStopAtLevel=1", "-XX:-Inline",
                               "-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions",
                               "-XX:+DumpPerfMapAtExit", "App")
    heap, direct = document["holders"][:2]
    assert heap["kind"] == "java_heap" and heap["bytes"] == pytest.approx(210 << 20, rel=0.1)
    assert "App.fillDirect" in [frame["function"] for frame in direct["frames"]], json.dumps(direct)
