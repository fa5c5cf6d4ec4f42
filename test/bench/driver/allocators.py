"""hugefirst against other allocators, and against its targets."""
import sys
from collections.abc import Callable
from pathlib import Path

import targets
from measure import BUILD, ROOT, Results, Runs, Words, compare, preloaded
from page import figure, table
from workloads import Workload, all_workloads, write_inputs

HUGETLB = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
MIMALLOC = f"LD_PRELOAD={BUILD}/conda/peers/lib/libmimalloc.so"
PEERS: dict[str, Words] = {
    "glibc": [],
    "glibc huge": [HUGETLB],
    "glibc tuned": [f"{HUGETLB}:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={16 << 30}"],
    "jemalloc": ["LD_PRELOAD=libjemalloc.so.2"],
    "jemalloc huge": ["LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=thp:always"],
    "mimalloc": [MIMALLOC],
    "tcmalloc": [f"LD_PRELOAD={BUILD}/conda/peers/lib/libtcmalloc_minimal.so"],
}
CONTENDERS = PEERS | {"huge_first": preloaded(POLICY="huge_first"), "auto": preloaded()}


def matrix(results: Results, cell: Callable[[Runs], str], units: dict[str, str] | None = None) -> str:
    rows = [[f"{name}, {units[name]}" if units else name, *map(cell, runs.values())] for name, runs in results.items()]
    return table(["", *next(iter(results.values()))], rows)


def draw(results: Results) -> None:
    from matplotlib import pyplot, ticker

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hugefirst", "font.size": 10})
    canvas, axes = pyplot.subplots(1, 2, sharey=True, figsize=(10, 7), layout="constrained")
    panels: list[tuple[str, Callable[[Runs], float]]] = [("Time", lambda runs: runs.time),
                                                         ("Peak memory", lambda runs: runs.peak_mib)]
    styles = {"huge_first": ("#e69f00", "s", 22), "auto": ("#0072b2", "o", 44)}
    for panel, (title, value) in zip(axes, panels):
        for name in list(CONTENDERS)[1:]:
            colour, marker, size = styles.get(name, ("#999999", "|", 60))
            label = name if name in styles else "other allocators" if name == "tcmalloc" else None
            panel.scatter([value(runs[name]) / value(runs["glibc"]) for runs in results.values()], list(results),
                          color=colour, marker=marker, s=size, label=label, zorder=3)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))
        panel.axvline(1, color="black", linewidth=0.8)
        panel.grid(axis="y", color="#eeeeee")
        panel.set_title(f"{title}, as a multiple of glibc's (less is better)")
    axes[0].invert_yaxis()
    axes[1].legend(loc="lower right")
    canvas.savefig(ROOT / "docs/allocators.svg", metadata={"Date": None})


def measure_all(folder: Path, rounds: int, only: Words, against: Words, draws: bool) -> dict[str, str]:
    write_inputs(folder)
    known = all_workloads(folder)
    for name in set(only) - {each.name for each in known} | set(against) - set(CONTENDERS):
        sys.exit(f"There is no workload or allocator named {name}.")
    workloads = [each for each in known if not only or each.name in only]
    contenders = [name for name in CONTENDERS if not against or name in against]

    def measure(each: Workload, names: Words, label: str, count: int, *, is_cold: bool = False,
                min_seconds: float = 0) -> dict[str, Runs]:
        found = compare({name: CONTENDERS[name] for name in names}, each.command, count, uses_metric=each.unit != "s",
                        warm_mib=None if is_cold else each.warm_mib, min_seconds=min_seconds)
        print(f"{each.name}{label}:",
              *(f"{name} {figure(runs.time)}/{runs.peak_mib:.0f}M" for name, runs in found.items()), file=sys.stderr)
        return found

    results = {each.name: measure(each, contenders, "", rounds) for each in workloads}
    units = {each.name: each.unit for each in workloads}
    tables = {"times": matrix(results, lambda runs: f"{figure(runs.time)} ±{runs.spread:.0%}", units),
              "peaks": matrix(results, lambda runs: figure(runs.peak_mib)),
              "faults": matrix(results, lambda runs: f"{runs.faults:,.0f}")}
    if only or against:
        return tables
    cold = {each.name: measure(each, contenders, ", cold", 1, is_cold=True) for each in workloads if each.runs_cold}
    tables["cold"] = matrix(cold, lambda runs: figure(runs.time), units)
    for title, text in tables.items():  # Too long for the manual.
        print(f"{title}\n{text}", flush=True)
    finals = {each.name: measure(each, ["auto", *targets.rivals(each.name, results[each.name], list(PEERS))], ", final",
                                 max(6, 3 * rounds), min_seconds=5 * rounds) for each in workloads}
    if draws:
        draw(results)
    return {"targets": targets.judge(results, finals)}
