"""Runs a command under several settings in turn, round after round, and checks that the outputs agree."""
import hashlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
WORKLOADS = ROOT / "test/bench/workloads"
LIBRARY = str(BUILD / "lib/libhugefirst.so")
HUGEFIRST = str(BUILD / "bin/hugefirst")
MICRO = str(BUILD / "test/micro")

Words = list[str]

# Long enough for a virtual machine to hand its free pages back to its host.
COOLING_SECONDS = 2.5


def preloaded(**options: str) -> Words:
    return [f"LD_PRELOAD={LIBRARY}"] + [f"HUGEFIRST_{name}={value}" for name, value in options.items()]


@dataclass
class Runs:
    times: list[float] = field(default_factory=list)  # Seconds, or the program's own metric.
    peaks_mib: list[float] = field(default_factory=list)
    fault_counts: list[int] = field(default_factory=list)

    @property
    def time(self) -> float:
        return statistics.median(self.times)

    @property
    def spread(self) -> float:
        """Half the range, as a share of the median."""
        return (max(self.times) - min(self.times)) / 2 / self.time

    @property
    def peak_mib(self) -> float:
        return statistics.median(self.peaks_mib)

    @property
    def faults(self) -> float:
        return statistics.median(self.fault_counts)


Results = dict[str, dict[str, Runs]]  # By workload, and then by contender.


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items()
            if not name.startswith(("HUGEFIRST_", "MALLOC_", "MIMALLOC_", "LD_PRELOAD", "GLIBC_TUNABLES"))}


def run_once(words: Words, runs: Runs, uses_metric: bool) -> bytes:
    """Returns the digest of the output. `words` are for env: variables, and then a command."""
    with tempfile.NamedTemporaryFile() as usage, tempfile.TemporaryFile() as out:
        start = time.perf_counter()
        # A child's peak starts from its parent's, and time is much smaller than Python.
        done = subprocess.run(["/usr/bin/time", "-o", usage.name, "-f", "%M %R", "env", *words],
                              env=clean_environment(), stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE)
        seconds = time.perf_counter() - start
        if done.returncode != 0 or b"cannot be preloaded" in done.stderr:
            sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode(errors='replace')}")
        peak_kib, faults = map(int, usage.read().split())
        out.seek(0)
        lines = out.read().split(b"\n")
    metrics = [float(line[7:]) for line in lines if line.startswith(b"metric=")]
    runs.times.append(metrics[0] if uses_metric else seconds)
    runs.peaks_mib.append(peak_kib / 1024)
    runs.fault_counts.append(faults)
    return b"" if metrics else hashlib.sha256(b"\n".join(lines)).digest()


def compare(contenders: dict[str, Words], command: Words, rounds: int, *, uses_metric: bool = False,
            warm_mib: int | None = 1536, outputs_agree: bool = True, min_seconds: float = 0) -> dict[str, Runs]:
    """Each run follows touching `warm_mib` of memory, or with None a pause in which memory goes cold.

    More rounds follow until `min_seconds` have passed.
    """
    results = {name: Runs() for name in contenders}
    names = list(contenders)
    digests: dict[bytes, str] = {}
    deadline = time.monotonic() + min_seconds
    for number in itertools.takewhile(lambda done: done < rounds or time.monotonic() < deadline, itertools.count()):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            if warm_mib is None:
                time.sleep(COOLING_SECONDS)
            elif warm_mib:
                subprocess.run([MICRO, "prewarm", str(warm_mib)], check=True)
            digests[run_once(contenders[name] + command, results[name], uses_metric)] = name
    if outputs_agree and len(digests) > 1:
        sys.exit(f"The output of {' '.join(command)} differs between {' and '.join(digests.values())}.")
    return results
