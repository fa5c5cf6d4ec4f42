"""What the tests of the Python package, and of traces of running processes, share. BUILD names the build folder."""
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", ROOT / "build"))


class Place:
    """A folder in which commands run, with the package and the command at hand."""

    build, root = BUILD, ROOT
    library = str(BUILD / "lib/libhugefirst.so")

    def __init__(self, folder):
        self.folder = folder
        (folder / "tmp").mkdir()
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("HUGEFIRST_", "PYTEST_"))},
            "PATH": f"{BUILD}/bin:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "python"), "HUGEFIRST_CONFIG": "none",
            "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(folder / "tmp"), "LD_LIBRARY_PATH": f"{BUILD}/fake-cuda"}

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def start(self, *words, user=None, **variables):
        return subprocess.Popen([sys.executable if word == "python" else str(word) for word in words], cwd=self.folder,
                                env={**self.environment, **variables}, text=True, user=user, stdin=subprocess.PIPE,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def run(self, *words, status=0, **variables):
        process = self.start(*words, **variables)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, out + err
        return out + err

    def report(self, *words, **variables):
        return json.loads(self.run("hugefirst", "report", "--json", *words, **variables))

    def compile(self, name, source, *flags):
        self.write(f"{name}.c", source)
        self.run("cc", "-g", "-O1", "-fno-builtin", f"-I{ROOT}/include", f"{name}.c", "-o", name, *flags)

    def need_test_driver(self):
        if not (BUILD / "fake-cuda/libcuda.so.1").exists():
            pytest.skip("this build is host-only")
        self.write("gpu.py", """
            import ctypes
            cuda = ctypes.CDLL("libcuda.so.1")

            def allocate(size, device=0):
                context, block = ctypes.c_void_p(), ctypes.c_uint64()
                assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
                assert cuda.cuCtxSetCurrent(context) == 0
                assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)) == 0
                return block

            def free(block):
                assert cuda.cuMemFree_v2(block) == 0
            """)


@pytest.fixture
def here(tmp_path):
    return Place(tmp_path)
