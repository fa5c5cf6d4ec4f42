"""What tracing costs real Python jobs, beside memray, and how much of their resident peaks it explains."""
import json
import shutil
import statistics
import subprocess
from pathlib import Path

from measure import BUILD, HUGEFIRST, WORKLOADS, Runs, Words, compare, preloaded
from page import figure, table
from workloads import PYTHON

CONDA = BUILD / "conda/python-jobs"
JOBS = {"Polars": [str(CONDA / "bin/python"), "polars_join.py"],
        "pandas": [str(CONDA / "bin/python"), "pandas_group.py"],
        "DataLoader workers": [PYTHON, "data_loader.py"],
        "PyTorch": [PYTHON, "resnet.py"]}


def ratio(runs: dict[str, Runs], name: str) -> str:
    return f"{statistics.median(ours / plain for ours, plain in zip(runs[name].times, runs['plain'].times)):.2f}"


def row(name: str, python: str, job: Path, folder: Path, rounds: int) -> Words:
    def traced(label: str, **options: str) -> Words:
        return [*preloaded(POLICY="off", TRACE=str(folder / label), **options), python]

    runs = compare({"plain": [python], "sampled": traced("sampled"), "every call": traced("all", TRACE_SAMPLE="0"),
                    "memray": [python, str(WORKLOADS / "under_memray.py"), str(CONDA / "lib/python3.11/site-packages"),
                               str(folder / "capture")]}, [str(job)], rounds, warm_mib=1280, outputs_agree=False)
    report = subprocess.run([HUGEFIRST, "report", "--json", folder / "sampled"], check=True, capture_output=True)
    resident = json.loads(report.stdout)["resident"]
    for label in "sampled", "all":
        shutil.rmtree(folder / label)
    return [name, figure(runs["plain"].time), *(ratio(runs, label) for label in ("sampled", "every call", "memray")),
            f"{resident['peak_bytes'] / 2**20 / max(runs['sampled'].peaks_mib):.2f}",
            f"{resident['parts']['unexplained'] / resident['peak_bytes']:.0%}"]


def measure_all(folder: Path, rounds: int) -> dict[str, str]:
    return {"python-jobs": table(["", "untraced, s", "sampled", "every call", "memray", "peak", "unexplained"],
                                 [row(name, python, WORKLOADS / job, folder, rounds)
                                  for name, (python, job) in JOBS.items()])}
