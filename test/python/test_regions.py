import json

import pytest

MIB = 1 << 20
WAYS = {"preload": [], "run": ["hugefirst", "run", "--"], "trace": ["hugefirst", "trace", "-o", "t", "--"],
        "off": ["hugefirst", "run", "-q", "--policy", "off", "--"],
        "huge_first": ["hugefirst", "run", "-q", "--policy", "huge_first", "--"]}

KINDS = """
    import ctypes, json, mmap, threading, hugefirst
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    blocks, figures = (ctypes.c_void_p * 102400)(), {}

    def small():
        for i in range(len(blocks)):
            blocks[i] = libc.malloc(1000)

    def in_thread():
        thread = threading.Thread(target=small)
        thread.start()
        thread.join()

    def large():
        kept, gone = bytearray(100 << 20), bytearray(50 << 20)
        return kept

    def objects_beside_a_large_block():
        gone = bytearray(200 << 20)
        return [float(i) for i in range(2 << 20)]

    def mapping():
        with mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE) as pages:
            for _ in range(100):
                pages.write(b"x" * (1 << 20))

    def measure(name, work):
        with hugefirst.region(name) as region:
            result = work()
        figures[name] = [region.peak_bytes >> 20, round(region.growth_bytes / (1 << 20))]
        return result

    older = [bytearray(80 << 20)]
    measure("letting go", older.clear)
    for name in "large", "large again":
        measure(name, large)
    measure("small", small)
    measure("freeing small", lambda: sum(libc.free(block) for block in blocks))
    measure("thread", in_thread)
    kept = measure("objects", objects_beside_a_large_block)
    measure("mapping", mapping)
    json.dump(figures, open("figures", "w"))
    """


@pytest.mark.parametrize("way", WAYS)
def test_each_kind_of_memory_counts(here, way):
    here.write("kinds.py", KINDS)
    here.run(*WAYS[way], "python", "kinds.py", **({"LD_PRELOAD": here.library} if way == "preload" else {}))
    expected = {"letting go": [0, -80], "large": [150, 100], "large again": [150, 100], "small": [100, 100],
                "freeing small": [0, -100], "thread": [100, 100], "objects": [282, 82], "mapping": [100, 0]}
    figures = json.loads((here.folder / "figures").read_text())
    assert figures == {name: pytest.approx(pair, rel=0.08, abs=4) for name, pair in expected.items()}


def test_each_gpu_has_its_own_figures(here):
    here.need_test_driver()
    here.write("job.py", """
        import gpu, hugefirst
        older = gpu.allocate(32 << 20)
        with hugefirst.region("outer") as outer:
            with hugefirst.region("inner") as inner:
                gpu.free(gpu.allocate(64 << 20))
                gpu.allocate(16 << 20, 1)
            gpu.free(older)
        assert inner.gpus == {0: (64 << 20, 0), 1: (16 << 20, 16 << 20)}, inner
        assert outer.gpus[0] == (64 << 20, -32 << 20), outer
        """)
    here.run("python", "job.py", LD_PRELOAD=here.library)
    assert "on GPU 1" in here.run("hugefirst", "trace", "--", "python", "job.py")


@pytest.mark.parametrize("turned_off", [False, True])
def test_without_the_library_a_mark_does_nothing(here, turned_off):
    here.write("my job.py", """
        import hugefirst
        @hugefirst.region("decorated")
        def work():
            with hugefirst.region("load") as load:
                print("ran")
            return load
        work().peak_bytes
        """)
    variables = {"LD_PRELOAD": here.library, "HUGEFIRST_ENABLED": "0"} if turned_off else {}
    said = here.run("python", "my job.py", status=1, **variables)
    assert said.startswith("ran\n") and "NotLoadedError" in said and "hugefirst run -q -- " in said
    assert said.endswith(" 'my job.py'\n")


def test_reports_show_regions_and_can_be_limited_to_one(here):
    here.write("job.py", """
        import hugefirst, os
        with hugefirst.region("<load>"):
            table = bytearray(60 << 20)
        for size in 10, 30, 20:
            with hugefirst.region("step"):
                bytearray(size << 20)
        with hugefirst.region("last"):
            os.kill(os.getpid(), 9)
        """)
    said = here.run("hugefirst", "trace", "-o", "t", "--", "python", "job.py", status=-9)
    assert "The region last had not ended." in said and "<load>" in said
    regions = here.report("t")["regions"]
    assert [(each["name"], each["count"], each["host"]["peak_bytes"] // MIB) for each in regions] == \
        [("<load>", 1, 60), ("step", 3, 30), ("last", 1, 0)]
    for name, size in ("step", 30), ("step#3", 20), ("<load>", 60):
        part = here.report("t", "--region", name)
        assert part["added_peak_bytes"] == pytest.approx(size * MIB, abs=2 * MIB)
        assert part["host"]["allocated_bytes"] == pytest.approx(size * MIB, abs=2 * MIB)
    assert "the traces have <load>, last, step" in here.run("hugefirst", "report", "t", "--region", "lod", status=2)
    assert "from #1 to #3" in here.run("hugefirst", "report", "t", "--region", "step#4", status=2)
    events = json.loads(here.run("hugefirst", "export", "-f", "perfetto", "t"))["traceEvents"]
    assert [each["ph"] for each in events if each["name"] == "step"] == ["b", "e"] * 3


def test_a_c_program_needs_no_library_for_its_marks(here):
    here.compile("marks", """
        #include <hugefirst/mark.h>
        #include <stdlib.h>
        int main(void) {
          hugefirst_region* region = hugefirst_mark_begin("solve");
          free(malloc(8 << 20));
          hugefirst_mark_end(region);
        }
        """, "-std=c99", "-Wall", "-Wpedantic", "-Werror", "-ldl")
    here.run("./marks")
    here.run("hugefirst", "trace", "-o", "t", "--", "./marks")
    assert here.report("t")["regions"][0]["host"]["peak_bytes"] // MIB == 8


def test_threads_and_forks_meet_traces_that_begin_and_end(here):
    here.compile("churn", """
        #include <hugefirst/hugefirst.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static void* churn(void* unused) {
          for (unsigned i = 0;; ++i) {
            hugefirst_region* region = NULL;
            if (i % 512 == 0) hugefirst_region_begin("work", &region);
            free(malloc(i * 2654435761u % (i % 64 ? 3000 : 3000000)));
            if (i % 32 == 0) munmap(mmap(NULL, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 20);
            if (region) hugefirst_region_end(region, NULL, 0);
          }
          return unused;
        }
        static int count_mappings(void) {
          FILE* maps = fopen("/proc/self/maps", "r");
          int count = 0;
          for (int letter; (letter = getc(maps)) != EOF;) count += letter == '\\n';
          return fclose(maps), count;
        }
        int main(int count, char** words) {
          pthread_t thread;
          int early = 0, traces = 0, status = 0;
          for (int i = 0; i < 3; ++i) pthread_create(&thread, NULL, churn, NULL);
          for (int i = 0; i < 120; ++i) {
            traces += hugefirst_trace_begin(words[1]) == HUGEFIRST_OK;
            usleep(1000);
            if (i % 20 == 0 && fork() == 0) hugefirst_trace_end(), hugefirst_trace_begin(words[1]), exit(0);
            if (i % 20 == 0 && (wait(&status), status != 0)) return 1;
            hugefirst_trace_end();
            if (i == 20) early = count_mappings();
          }
          _exit(traces < 100 ? 2 : count_mappings() > early + 50 ? 3 : 0);
        }
        """, "-pthread", f"-L{here.build}/lib", "-lhugefirst", f"-Wl,-rpath,{here.build}/lib")
    for policy, sample in ("auto", "512K"), ("off", "0"):
        assert here.run("./churn", here.folder / policy, HUGEFIRST_POLICY=policy, HUGEFIRST_TRACE_SAMPLE=sample) == ""
        document = here.report(policy, "--run", "all")
        assert {process["ending"] for process in document["processes"]} <= {"detached", "exited"}
        assert "churn" in json.dumps(document["host"]["sites"]["frequent"][0])
