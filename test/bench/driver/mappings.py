"""Programs whose memory does not come from malloc, under auto and under glibc."""
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import targets
from measure import BUILD, ROOT, WORKLOADS, Runs, Words, compare, preloaded
from page import figure, table
from workloads import PYTHON

CONTENDERS: dict[str, Words] = {"glibc": [], "off": preloaded(MAPPINGS="off"), "auto": preloaded()}
JAVA_FLAG = ["JAVA_TOOL_OPTIONS=-XX:+UseTransparentHugePages"]
HABITS = ["dense", "zeros", "committed", "arenas", "remapped", "sbrk", "sparse", "purged", "dense-then-sparse"]


@dataclass
class Program:
    name: str
    command: Words
    limit: float  # As a share of glibc's time.
    warm_mib: int = 1280


def all_programs(folder: Path) -> list[Program]:
    subprocess.run(["javac", "-d", folder, WORKLOADS / "Young.java", WORKLOADS / "Graph.java"], check=True)
    subprocess.run(["gfortran", "-O2", "-J", folder, "-o", folder / "static", WORKLOADS / "static.f90"], check=True)
    java, conda_python = ["java", "-Xmx4g", "-cp", str(folder)], str(BUILD / "conda/python-jobs/bin/python")
    habit = str(BUILD / "test/mapping_habit")
    return [
        Program("Java, filling its heap", [*java, "Young"], 0.55, 3072),
        Program("Python, batches of records", [PYTHON, str(WORKLOADS / "records.py")], 0.7),
        Program("Fortran, static arrays", [str(folder / "static")], 0.75),
        Program("Polars, a join", [conda_python, str(WORKLOADS / "polars_join.py")], 0.9, 1536),
        Program("Java, a hash map", [*java, "Graph"], 1),
        Program("Python, linked objects", [PYTHON, str(WORKLOADS / "objects.py")], 1),
        Program("Node, a map", ["node", str(WORKLOADS / "maps.js")], 1),
        Program("DuckDB", [conda_python, str(WORKLOADS / "duckdb_group.py")], 1),
        Program("Redis", [str(WORKLOADS / "redis_fill.sh"), str(folder)], 1),
        Program("g++", ["g++", "-O2", "-std=c++20", f"-I{ROOT}", "-S", "-o", "-", str(ROOT / "core/size.cpp")], 1, 384),
        *(Program(name, [habit, name], 1.5) for name in HABITS),
        *(Program(name, [habit, name], 1.1, 0) for name in ("loop", "untouched-loop")),
    ]


def row(name: str, runs: dict[str, Runs], peer: str, limit: float) -> Words:
    off = statistics.median(ours / theirs for ours, theirs in zip(runs["off"].times, runs[peer].times))
    peak = max(runs["auto"].peaks_mib) / (1.1 * runs[peer].peak_mib + 32)
    return [name, figure(runs[peer].time), f"{off:.2f}", *targets.row(name, targets.ratios(runs, peer), limit)[1:],
            f"{runs[peer].faults:,.0f}", f"{runs['auto'].faults:,.0f}", f"{peak:.2f}"]


def measure_all(folder: Path, rounds: int, only: Words) -> dict[str, str]:
    rows = []
    for each in all_programs(folder):
        if only and not each.name.startswith(tuple(only)):
            continue
        has_flag = each.command[-1] == "Young"
        runs = compare(CONTENDERS | ({"flag": JAVA_FLAG} if has_flag else {}), each.command, rounds,
                       warm_mib=each.warm_mib)
        rows.append(row(each.name, runs, "glibc", each.limit))
        print(*rows[-1], sep="  ", file=sys.stderr)
        if has_flag:
            rows.append(row("the same, against the JVM's own flag", runs, "flag", 1.05))
    if not rows:
        sys.exit(f"There is no program named {' or '.join(only)}.")
    return {"mappings": table(["", "glibc, s", "`off`", "at most", "`auto`", "95% interval", "", "faults, glibc",
                               "faults, `auto`", "peak"], rows)}
