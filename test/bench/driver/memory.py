"""Jobs whose memory RSS gets wrong, or that have many processes: their peak, and what they hold when idle."""
from allocators import CONTENDERS
from measure import BUILD, WORKLOADS, Words
from page import figure, table
from seeds import Run, Trial

HABIT = str(BUILD / "test/memory_habit")
JOBS: dict[str, Words] = {
    "fill 512 MiB, and discard seven eighths": [HABIT, "discard"],
    "the same by `munmap`": [HABIT, "unmap"],
    "the same by `free`": [HABIT, "free"],
    "8 KiB blocks, aligned to 256 KiB": [HABIT, "aligned"],
    "blocks of 1.1 MB": [HABIT, "odd"],
    "six workers, after a burst each": [HABIT, "workers"],
    "PostgreSQL, 20 connections after a sort each": [str(WORKLOADS / "postgres_sorts.sh")],
}


def measure_all() -> dict[str, str]:
    names = [name for name in CONTENDERS if name in ("glibc", "huge_first", "auto")]
    runs = {title: {name: Run(command, name) for name in names} for title, command in JOBS.items()}
    rows = []
    for title, by_name in runs.items():
        for run in by_name.values():
            run.timer.join()
        trial = Trial(0, by_name["glibc"], by_name["auto"])
        rows.append([title, *(f"{figure(run.peak_mib)}, {figure(run.idle_mib)}" for run in by_name.values()),
                     f"{trial.peak:.2f}, {trial.idle:.2f}"])
    return {"memory": table(["peak and idle MiB", *names, "`auto`, as shares of its bounds"], rows)}
