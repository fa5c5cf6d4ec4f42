import re

import pytest

SUITE = """
    import ctypes, multiprocessing, subprocess, sys, time, pytest
    limit = pytest.mark.memory_limit
    kept = []

    @pytest.fixture
    def table():
        return bytearray(100 << 20)

    def fill(size):
        block = bytearray(size << 20)
        time.sleep(0.2)

    @limit("50M")
    def test_over_in_objects():
        numbers = [float(i) for i in range(2 << 20)]

    @limit("50 MB")
    def test_over_in_native_code():
        libc = ctypes.CDLL(None)
        for _ in range(60000):
            libc.malloc(1000)

    @limit(50 << 20)
    def test_over_in_one_block():
        kept.append(bytes(60 << 20))

    @limit("1M")
    def test_within_after_others(table):
        bytearray(1 << 19)

    @limit("50M")
    def test_over_in_a_program():
        subprocess.run([sys.executable, "-c", "bytearray(80 << 20)"], check=True)

    @limit("100M")
    def test_over_in_workers_together():
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(fill, [40] * 3, 1)

    @pytest.fixture
    def pool():
        with multiprocessing.get_context("fork").Pool(1) as made:
            made.apply(fill, [1])
            yield made

    @limit("50M")
    def test_over_in_an_older_worker(pool):
        pool.apply(fill, [60])

    @limit("60M")
    def test_within_in_programs_one_by_one():
        for _ in range(3):
            subprocess.run([sys.executable, "-c", "bytearray(40 << 20)"], check=True)

    @limit("lots")
    def test_bad_size():
        pass

    @pytest.mark.xfail(strict=True)
    @limit("1M")
    def test_expected_over():
        bytearray(2 << 20)

    def test_unmarked():
        bytearray(300 << 20)
    """


def run_pytest(here, *words, start=("python", "-m", "pytest"), status=1):
    return here.run(*start, "-rA", "-p", "no:cacheprovider", *words, status=status,
                    PYTEST_PLUGINS="hugefirst.pytest_plugin", COLUMNS="200")


@pytest.mark.parametrize("way", ["plain", "xdist", "script", "traced"])
def test_a_limit_fails_its_test_alone(here, way):
    if way == "xdist":
        pytest.importorskip("xdist")
    here.write("test_suite.py", SUITE)
    here.write("conftest.py", "open('imports', 'a').write('.')")
    here.write("main.py", "import sys, pytest\nprint('began')\nsys.exit(pytest.main(sys.argv[1:]))")
    starts = {"script": ("python", "main.py"), "traced": ("hugefirst", "trace", "--", "python", "-m", "pytest")}
    said = run_pytest(here, *(["-n", "2"] if way == "xdist" else []), start=starts.get(way, ("python", "-m", "pytest")))
    outcomes = {name: outcome for outcome, name in re.findall(r"^([A-Z]+) test_suite.py::test_(\w+)", said, re.M)}
    words = {"over": "FAILED", "within": "PASSED", "bad": "ERROR", "expected": "XFAIL", "unmarked": "PASSED"}
    assert len(outcomes) == 11 and all(words[name.split("_")[0]] == outcome for name, outcome in outcomes.items()), said
    assert re.search(r"MiB  test_suite.py:15  numbers = \[float", said), said
    assert re.search(r"60.0 MiB  test_suite.py:25  kept.append", said), said
    assert len(re.findall(r"MiB  test_suite.py:21  libc.malloc", said.partition("short test summary")[0])) == 1, said
    assert "memory_limit: 'lots' is not a size such as '200M' or '1.5G'" in said
    assert said.count("began") == (way == "script")
    assert way != "plain" or (here.folder / "imports").read_text() == "."
    assert not list((here.folder / "tmp").glob("hugefirst*"))


@pytest.mark.parametrize("words", [[], ["-n", "2"]])
def test_the_largest_are_listed(here, words):
    if words:
        pytest.importorskip("xdist")
    here.write("test_sizes.py", """
        import pytest
        @pytest.mark.parametrize("size", [10, 30, 20])
        def test_fill(size):
            bytearray(size << 20)
        """)
    said = run_pytest(here, "--memory-top", "2", *words, status=0)
    assert re.findall(r"(\d+)\.\d MiB  test_sizes.py::test_fill\[(\d+)\]", said) == [("30", "30"), ("20", "20")]


def test_the_gpu_counts(here):
    here.need_test_driver()
    here.write("test_gpu.py", """
        import gpu, pytest
        @pytest.mark.memory_limit("50M")
        def test_together():
            gpu.free(gpu.allocate(64 << 20))
        @pytest.mark.memory_limit("50M", gpu="100M")
        def test_apart():
            gpu.free(gpu.allocate(64 << 20))
        """)
    said = run_pytest(here)
    assert "1 failed, 1 passed" in said and "64.0 MiB of it on GPUs" in said and "(GPU 0)" in said


def test_other_runs_are_left_alone(here):
    here.write("test_plain.py", """
        def test_plain():
            assert "libhugefirst" not in open("/proc/self/maps").read()
        """)
    run_pytest(here, status=0)


def test_a_mark_that_no_file_shows_never_passes_unmeasured(here):
    here.write("test_hidden.py", """
        import pytest
        @getattr(pytest.mark, "memory" "_limit")("1G")
        def test_hidden():
            pass
        """)
    assert "run pytest --hugefirst" in run_pytest(here)
    run_pytest(here, "--hugefirst", status=0)
