"""What the pytest plugin and the Jupyter magic add to a test suite and a notebook, beside memray's."""
import os
import statistics
import subprocess
from pathlib import Path

from measure import BUILD, ROOT, WORKLOADS, Runs, Words, compare
from page import figure, table

PYTHON = str(BUILD / "conda/notebooks/bin/python")


def row(name: str, runs: dict[str, Runs]) -> Words:
    ours, memray = (statistics.median(time - plain for time, plain in zip(runs[tool].times, runs["plain"].times))
                    for tool in ("hugefirst", "memray"))
    return [name, figure(runs["plain"].time), f"{ours:+.2f}", f"{memray:+.2f}", f"{ours / memray:.2f}"]


def measure_all(folder: Path, rounds: int) -> dict[str, str]:
    variables = [f"PATH={BUILD}/bin:{os.environ['PATH']}", f"PYTHONPATH={ROOT}/python", f"JUPYTER_DATA_DIR={folder}",
                 f"IPYTHONDIR={folder}", f"PYTHONPYCACHEPREFIX={folder}"]
    suite = [*variables, PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(WORKLOADS / "data_tests.py")]
    tests = {"plain": suite, "hugefirst": [*suite, "-p", "hugefirst.pytest_plugin", "--memory-top=5"],
             "memray": [*suite, "--memray"]}
    subprocess.run(["env", *variables, PYTHON, "-m", "hugefirst", "install-kernel"], check=True, capture_output=True)
    notebook = [*variables, PYTHON, str(WORKLOADS / "notebook.py")]
    # The default policy would hide the cost behind its gain.
    cells = {"plain": [*notebook, "python3", ""], "memray": [*notebook, "python3", "%%memray_flamegraph"],
             "hugefirst": ["HUGEFIRST_POLICY=off", *notebook, "hugefirst", "%%hugefirst"]}
    for words in tests["hugefirst"], cells["memray"]:
        subprocess.run(["env", *words], check=True, capture_output=True)
    return {"python-tools": table(
        ["", "alone, s", "hugefirst adds, s", "memray adds, s", "ratio"],
        [row("240 tests, each measured", compare(tests, [], rounds, warm_mib=512, outputs_agree=False)),
         row("8 pandas cells, each with a report", compare(cells, [], rounds, warm_mib=1280, uses_metric=True))])}
