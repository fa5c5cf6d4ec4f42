"""Runs job.py with and without the library, and checks its results and the reports of its traces."""
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BUILD, PYTHON, RUNTIME = map(Path, sys.argv[1:4])
COMMAND = BUILD / "bin/hugefirst"
MIB = 1 << 20
ALLOCATORS = {"default": "", "expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
failures = 0


def check(what: str, holds: bool, seen: object) -> None:
    global failures
    failures += not holds
    print("ok     " if holds else "FAILED ", what, "" if holds else f"\n{seen}", flush=True)


def run(job: str, prefix: Sequence[str | Path] = (), allocator: str = "default", gpu_mib: int = 2048) -> Any:
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).resolve().parents[3] / "python"),
        "LD_LIBRARY_PATH": str(BUILD / "fake-cuda"), "LD_PRELOAD": str(RUNTIME), "FAKE_CUDA_MIB": str(gpu_mib),
        "PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]}
    done = subprocess.run([*prefix, PYTHON, "-B", Path(__file__).with_name("job.py"), job], env=environment,
                          capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        sys.exit(f"{job} has failed under {prefix}, with the {allocator} allocator:\n{done.stderr}")
    return json.loads(done.stdout)


def under(*flags: str) -> list[str | Path]:
    return [COMMAND, "run", "--quiet", *flags, "--"]


def traced(job: str, flags: Sequence[str] = ("trace", "-o"), allocator: str = "default") -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = run(job, [COMMAND, *flags, folder, "--"], allocator)
        return result, json.loads(subprocess.check_output([COMMAND, "report", "--json", folder]))


def mib_by_function(sites: list[Any]) -> dict[str, int]:
    sums: dict[str, int] = {}
    for site in sites:
        for name in {frame["function"].split()[0] for frame in site["frames"]}:
            sums[name] = sums.get(name, 0) + site["peak_bytes"] // MIB
    return sums


def check_results() -> None:
    for allocator in ALLOCATORS:
        alone, ours = run("does_everything", (), allocator), run("does_everything", under(), allocator)
        check(f"{allocator} allocator: the same results", ours == alone and alone["recovers"], (alone, ours))
        limited = run("does_everything", under("--device-limit", "2G"), allocator, gpu_mib=4096)
        if allocator == "async":
            limited["counts"] = alone["counts"]  # The test driver's pools do not pack blocks, as the real one's do.
        check(f"{allocator} allocator: DEVICE_LIMIT is like a GPU of that size", limited == alone, (alone, limited))


def check_tensors() -> None:
    for allocator, flags in (("default", ("trace", "-o")), ("expandable", ("run", "--trace")),
                             ("default", ("trace", "--trace-limit", "2M", "-o"))):
        seen, report = traced("shares_segments", flags, allocator=allocator)
        gpu, (allocated, reserved, _) = report["device"]["gpus"][0], seen["counts"]
        held = mib_by_function(gpu["holders"])
        check(f"{allocator} allocator, {' '.join(flags[:2])}: tensors have their own lines",
              (held.get("load_weights"), held.get("keep_outputs"), held.get("scratch")) == (300, 500, None), held)
        check("  and add up to PyTorch's counts",
              (gpu["tensor_peak_bytes"], *(gpu["parts"][part] for part in ("tensors", "idle_reserve", "other"))) ==
              (seen["most"], allocated, reserved - allocated, 0), (seen, gpu["parts"], gpu["tensor_peak_bytes"]))
    _, report = traced("shares_segments", allocator="async")
    held = mib_by_function(report["device"]["sites"]["peak"])
    check("async allocator: each tensor is a block",
          held.get("scratch") == 600 and "segments" not in str(report["notes"]), held)


def check_shortages() -> None:
    for job, flags, is_fragmentation, words in (
            ("fragments", ("trace", "-o"), True, "not in one piece"),
            ("outgrows", ("trace", "-o"), False, "too little"),
            ("outgrows", ("run", "--device-limit", "1G", "--trace"), False, "HUGEFIRST_DEVICE_LIMIT is 1 GiB"),
            ("passes_its_fraction", ("trace", "-o"), False, "set_per_process_memory_fraction")):
        refused, report = traced(job, flags)
        found = report["out_of_memory"]
        check(f"out of memory: {words}",
              refused and len(found) == 1 and found[0]["is_fragmentation"] == is_fragmentation and
              words in found[0]["cause"] and job in str(found[0]["frames"]) and
              (job != "outgrows" or mib_by_function(found[0]["holders"])["load_weights"] == 300), found)


def check_regions() -> None:
    for allocator in ALLOCATORS:
        changes = run("has_regions", under(), allocator)
        check(f"{allocator} allocator: a region counts tensors, and not the reserve",
              changes == [[300, 100]] * 2, changes)


def show_cost() -> None:
    alone, ours, recorded = run("churns"), run("churns", under()), traced("churns")[0]
    print(f"A tensor takes {alone} ns alone, {ours} ns under the library and {recorded} ns in a trace.")


check_results()
check_tensors()
check_shortages()
check_regions()
show_cost()
sys.exit(failures != 0)
