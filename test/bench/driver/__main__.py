"""Measures the figures of docs/performance.md. Leave the machine alone meanwhile."""
import argparse
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import allocators
import gain
import grid
import mappings
import memory
import overheads
import python_jobs
import python_tools
import page
import seeds
import shared
import simulations
from measure import BUILD, ROOT

PARTS = ["allocators", "grid", "seeds", "memory", "gain", "mappings", "shared", "simulations", "pairs", "tracing",
         "python-jobs", "python-tools", "gpu"]


def gpu() -> None:
    if shutil.which("nvidia-smi") is None:
        print("The GPU part is skipped: this machine has no NVIDIA driver.")
        return
    subprocess.run([ROOT / "scripts/gpu-bundle"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([BUILD / "gpu-bundle/run", "speed"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="run only this part; may be repeated")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N", help="default: 5")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="workloads or habits; writes nothing")
    parser.add_argument("--against", nargs="+", default=[], metavar="NAME", help="these allocators; writes nothing")
    parser.add_argument("--print", action="store_true", help="leave docs/ as it is")
    parser.add_argument("--seeds", type=int, default=100, choices=range(1, 100_000), metavar="N", help="default: 100")
    parser.add_argument("--first-seed", type=int, default=random.randrange(1_000_000), metavar="SEED",
                        help="default: a new one")
    parser.add_argument("--replay", type=int, metavar="SEED", help="show what one random program does, and its cost")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        return seeds.replay(arguments.replay)
    is_partial = bool(arguments.only or arguments.against)
    writes = not (is_partial or arguments.print)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in arguments.part or (PARTS[:1] if is_partial else PARTS):
            if part == "gpu":
                gpu()
                continue
            if part == "allocators":
                tables = allocators.measure_all(folder, arguments.rounds, arguments.only, arguments.against, writes)
            elif part == "grid":
                tables = grid.measure_all(arguments.only, arguments.against, writes)
            elif part == "seeds":
                tables = seeds.measure_all(range(arguments.first_seed, arguments.first_seed + arguments.seeds))
            elif part == "memory":
                tables = memory.measure_all()
            elif part == "gain":
                tables = gain.measure_all(arguments.rounds)
            elif part == "python-jobs":
                tables = python_jobs.measure_all(folder, arguments.rounds)
            elif part == "python-tools":
                tables = python_tools.measure_all(folder, arguments.rounds)
            elif part == "simulations":
                tables = simulations.measure_all(folder, arguments.rounds)
            elif part == "shared":
                tables = shared.measure_all(folder, arguments.rounds)
            elif part == "mappings":
                tables = mappings.measure_all(folder, arguments.rounds, arguments.only)
            else:
                tables = (overheads.small_pairs if part == "pairs" else overheads.tracing)(folder, arguments.rounds)
            for title, text in tables.items():
                print(f"{title}\n{text}", flush=True)
            if writes:
                page.publish(tables)


main()
