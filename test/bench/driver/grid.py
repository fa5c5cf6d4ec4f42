"""A grid of habits, sizes and threads: each allocator's time over glibc's."""
import itertools
import statistics
import sys

from allocators import CONTENDERS
from measure import BUILD, ROOT, Words, compare
from page import figure, table

HABITS = {"fill": "malloc, fill, free", "calloc": "calloc, fill, free", "start": "use only the first KB",
          "steps": "realloc by 8 bytes", "doubling": "realloc by doubling", "many": "take many, free them all",
          "aligned": "page-aligned, fill, free", "shrink": "fill, realloc to half",
          "thread": "a thread for each request"}
SIZES = {200: "200 B", 5000: "5 KB", 40_000: "40 KB", 150_000: "150 KB", 700_000: "700 KB", 1_300_000: "1.3 MB",
         3_000_000: "3 MB", 9_000_000: "9 MB", 40_000_000: "40 MB"}
THREADS = [1, 2]
ALLOCATORS = ["auto", "huge_first", "jemalloc", "mimalloc", "tcmalloc"]
MILLISECONDS = 80
LIMIT = 1.5

Cell = tuple[str, int, int]
Ratios = dict[str, dict[Cell, float]]  # By allocator.


def measure_cell(cell: Cell, names: Words, rounds: int) -> dict[str, float]:
    """By each one's best round, since noise only adds time."""
    command = [str(BUILD / "test/habit"), *map(str, cell), str(MILLISECONDS)]
    runs = compare({name: CONTENDERS[name] for name in ["glibc", *names]}, command, rounds, uses_metric=True,
                   warm_mib=0)
    return {name: min(runs[name].times) / min(runs["glibc"].times) for name in names}


def draw(ratios: Ratios) -> None:
    from matplotlib import colors, pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hugefirst", "font.size": 8})
    canvas, axes = pyplot.subplots(len(ratios), len(THREADS), sharex=True, sharey=True, figsize=(11, 11),
                                   layout="constrained")
    for panel, (name, threads) in zip(axes.flat, itertools.product(ratios, THREADS)):
        values = [[ratios[name][habit, size, threads] for size in SIZES] for habit in HABITS]
        panel.imshow(values, cmap="RdBu_r", norm=colors.LogNorm(1 / 30, 30), aspect="auto", interpolation="none")
        for row, column in itertools.product(range(len(HABITS)), range(len(SIZES))):
            value = values[row][column]
            panel.text(column, row, f"{value:.0f}" if value >= 10 else f"{value:.2f}", ha="center", va="center",
                       color="black" if 1 / 8 < value < 8 else "white", weight="bold" if value > LIMIT else "normal")
        panel.set_xticks(range(len(SIZES)), SIZES.values())
        panel.set_yticks(range(len(HABITS)), HABITS.values())
        panel.set_title(f"{name}, {threads} thread{'s' * (threads > 1)}")
    canvas.suptitle("Time as a multiple of glibc's: blue is faster, red is slower")
    canvas.savefig(ROOT / "docs/grid.svg", metadata={"Date": None})


def measure_all(only: Words, against: Words, draws: bool) -> dict[str, str]:
    for name in set(only) - set(HABITS) | set(against) - set(CONTENDERS):
        sys.exit(f"There is no habit or allocator named {name}.")
    names = [name for name in against or ALLOCATORS if name != "glibc"]
    ratios: Ratios = {name: {} for name in names}
    for habit, threads in itertools.product(only or HABITS, THREADS):
        for size in SIZES:
            for name, ratio in measure_cell((habit, size, threads), names, rounds=4).items():
                ratios[name][habit, size, threads] = ratio
        for name in names:
            print(f"{habit:9}{threads} {name:11}", *(f"{ratios[name][habit, size, threads]:7.2f}" for size in SIZES),
                  file=sys.stderr)
    if draws:
        draw(ratios)
    rows = [[name, f"{sum(ratio > LIMIT for ratio in cells.values())} of {len(cells)}", figure(max(cells.values())),
             figure(statistics.geometric_mean(cells.values()))] for name, cells in ratios.items()]
    return {"grid": table(["", f"cells over {LIMIT}", "worst", "geometric mean"], rows)}
