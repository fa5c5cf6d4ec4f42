"""Programs whose largest buffers are in shared memory, under auto and under glibc."""
import subprocess
import sys
import tempfile
from pathlib import Path

import targets
from measure import BUILD, WORKLOADS, Runs, Words, clean_environment, compare, preloaded
from page import figure, table
from workloads import PYTHON

CONTENDERS: dict[str, Words] = {"glibc": [], "auto": preloaded()}


def row(what: str, theirs: list[float], ours: list[float], limit: float) -> Words:
    series = [own / other for own, other in zip(ours, theirs)]
    print(what, *map(figure, series), file=sys.stderr)
    return [what, figure(Runs(theirs).time), *targets.row(what, series, limit)[1:]]


def postgres_rows(rounds: int) -> list[Words]:
    tables: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            for name, words in CONTENDERS.items():
                kib, rate = map(float, subprocess.check_output(
                    ["env", *words, str(WORKLOADS / "postgres_reads.sh"), folder], env=clean_environment()).split())
                tables[name].append(kib / 1024)
                times[name].append(1e6 / rate)
    return [row("PostgreSQL, 32 connections: page tables, MiB", tables["glibc"], tables["auto"], 0.1),
            row("the same: µs for a transaction", times["glibc"], times["auto"], 1)]


def measure_all(folder: Path, rounds: int) -> dict[str, str]:
    rows = []
    for what, python in (("PyTorch 1.13", PYTHON), ("PyTorch 2.10", str(BUILD / "conda/torch-cpu/bin/python"))):
        runs = compare(CONTENDERS, [python, str(WORKLOADS / "shared_batches.py")], rounds, uses_metric=True)
        rows.append(row(f"A DataLoader, {what}: s", runs["glibc"].times, runs["auto"].times, 0.55))
    rows += postgres_rows(rounds)
    subprocess.run(["mpicc", "-O2", "-o", folder / "window", WORKLOADS / "shared_window.c"], check=True)
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    for what, command in (("`multiprocessing.shared_memory`", [PYTHON, str(WORKLOADS / "shared_array.py")]),
                          ("An Open MPI window, 2 ranks", [*mpirun, "-n", "2", str(folder / "window")])):
        runs = compare(CONTENDERS, command, rounds)
        theirs, ours = ([float(count) for count in runs[name].fault_counts] for name in CONTENDERS)
        rows.append(row(f"{what}: page faults", theirs, ours, 0.2))
    for what, habit in (("Sparse segments of 4 GiB", "sparse"), ("Many small segments", "small"),
                        ("A loop that maps and unmaps", "loop")):
        runs = compare(CONTENDERS, [str(BUILD / "test/mapping_habit"), f"shared-{habit}"], 3 * rounds, warm_mib=0)
        rows.append(row(f"{what}: s", runs["glibc"].times, runs["auto"].times, 1.1))
    return {"shared": table(["", "glibc", "at most", "`auto`, as a share", "95% interval", ""], rows)}
