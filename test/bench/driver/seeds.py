"""Random programs under auto and under glibc: time, peak memory, and memory after idling."""
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass

from allocators import CONTENDERS
from job import Job
from measure import BUILD, MICRO, Words
from page import table

IDLE_SECONDS = 15
MAX_SECONDS = 60
TIME_LIMIT = 1.5


class Run:
    """Returns once the program has done its work and printed a metric. It then idles, while later ones run."""

    def __init__(self, command: Words, contender: str, idles: bool = True) -> None:
        subprocess.run([MICRO, "prewarm", "512"], check=True)
        self.job = Job(CONTENDERS[contender] + command)
        self.process = self.job.process
        self.phases = ""
        watchdog = threading.Timer(MAX_SECONDS, self.process.kill)
        watchdog.start()
        for line in self.process.stdout or []:
            if line.startswith("metric="):
                break
            self.phases += line
        else:
            watchdog.cancel()
            sys.exit(f"{' '.join(command)} failed or timed out under {contender}, with status {self.process.wait()}.")
        watchdog.cancel()
        self.seconds = float(line[7:])
        self.peak_mib = self.idle_mib = self.job.peak_mib()
        self.processes = self.job.processes()
        self.timer = threading.Timer(IDLE_SECONDS if idles else 0, self.end)
        self.timer.start()

    def end(self) -> None:
        self.idle_mib = self.job.end()


@dataclass
class Trial:
    seed: int
    glibc: Run
    auto: Run

    @property
    def time(self) -> float:
        return self.auto.seconds / self.glibc.seconds

    @property
    def peak(self) -> float:
        return self.auto.peak_mib / (1.1 * self.glibc.peak_mib + 32)

    @property
    def idle(self) -> float:
        return self.auto.idle_mib / (1.1 * self.glibc.idle_mib + 3 * self.glibc.processes)

    def __str__(self) -> str:
        return f"seed {self.seed}: " + "; ".join(
            f"{name} {run.seconds:.3f} s, peak {run.peak_mib:.0f} MiB, idle {run.idle_mib:.0f} MiB"
            for name, run in (("glibc", self.glibc), ("auto", self.auto)))


MEASURES: list[tuple[str, Callable[[Trial], float], float]] = [
    ("time, against glibc's", lambda trial: trial.time, TIME_LIMIT),
    ("peak, against 1.1 × glibc's + 32 MiB", lambda trial: trial.peak, 1),
    (f"memory after {IDLE_SECONDS} s of idling, against 1.1 × glibc's + 3 MiB", lambda trial: trial.idle, 1)]


def try_seeds(seeds: range) -> list[Trial]:
    trials = []
    for seed in seeds:
        command = [str(BUILD / "test/random_program"), str(seed)]
        trials.append(trial := Trial(seed, Run(command, "glibc"), Run(command, "auto")))
        # A loss may be noise, so each side gets the best of three.
        for _ in range(2 if trial.time > 1.2 else 0):
            for name, run in ("glibc", trial.glibc), ("auto", trial.auto):
                run.seconds = min(run.seconds, Run(command, name, idles=False).seconds)
    for trial in trials:
        trial.glibc.timer.join()
        trial.auto.timer.join()
    return trials


def measure_all(seeds: range) -> dict[str, str]:
    trials = try_seeds(seeds)
    rows = []
    for title, value, limit in MEASURES:
        ranked = sorted(trials, key=value, reverse=True)
        over = sum(value(trial) > limit for trial in trials)
        print(f"The worst in {title}:", *(f"  {value(each):.2f}  {each}" for each in ranked[:max(3, over)]), sep="\n",
              file=sys.stderr)
        rows.append([title, f"{statistics.geometric_mean(map(value, trials)):.2f}", f"{over} over {limit}",
                     f"{value(ranked[0]):.2f}, seed {ranked[0].seed}"])
    return {"seeds": table([f"seeds {seeds[0]} to {seeds[-1]}", "geometric mean", "losses", "worst"], rows)}


def replay(seed: int) -> None:
    [trial] = try_seeds(range(seed, seed + 1))
    print(f"Under glibc:\n{trial.glibc.phases}Under auto:\n{trial.auto.phases}{trial}")
