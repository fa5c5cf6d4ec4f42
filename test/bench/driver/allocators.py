"""hugefirst against other allocators, and against its targets."""
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from measure import ROOT, Runs, Words, compare, preloaded
from page import figure, table
from workloads import Workload, all_workloads, write_inputs

HUGETLB = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
PEERS: dict[str, Words] = {
    "glibc": [],
    "glibc huge": [HUGETLB],
    "glibc tuned": [f"{HUGETLB}:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={16 << 30}"],
    "jemalloc": ["LD_PRELOAD=libjemalloc.so.2"],
    "jemalloc huge": ["LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=thp:always"],
    "mimalloc": ["LD_PRELOAD=libmimalloc.so.2"],
    "mimalloc huge": ["LD_PRELOAD=libmimalloc.so.2", "MIMALLOC_LARGE_OS_PAGES=1"],
    "tcmalloc": ["LD_PRELOAD=libtcmalloc_minimal.so.4"],
}
CONTENDERS = PEERS | {"huge_first": preloaded(), "auto": preloaded(POLICY="auto")}
ARRAY_PROGRAMS = ["Octave", "R", "PyTorch"]

Results = dict[str, dict[str, Runs]]  # By workload, and then by contender.


def best_peer(runs: dict[str, Runs]) -> str:
    return min((name for name in runs if name in PEERS), key=lambda name: runs[name].time)


def ratio(runs: dict[str, Runs], peer: str | None = None) -> float:
    return runs["auto"].time / runs[peer or best_peer(runs)].time


def targets(results: Results) -> str:
    rows: list[list[str]] = []

    def add(what: str, value: float, limit: float) -> None:
        rows.append([what, f"{limit:g}", f"{value:.2f}", "met" if round(value, 2) <= limit else "**missed**"])

    churn, start = results["churn"], results["start-up"]
    add("churn, time against jemalloc huge", ratio(churn, "jemalloc huge"), 0.55)
    add("churn, time against glibc tuned", ratio(churn, "glibc tuned"), 1)
    add("churn, memory against glibc tuned", churn["auto"].peak_mib / churn["glibc tuned"].peak_mib, 1)
    add("grow, against glibc huge", ratio(results["grow"], "glibc huge"), 0.65)
    for name in ARRAY_PROGRAMS:
        add(f"{name}, against the best ({best_peer(results[name])})", ratio(results[name]), 1)
    for peer, limit in (None, 0.9), ("glibc", 0.55):
        mean = statistics.geometric_mean(ratio(results[name], peer) for name in ARRAY_PROGRAMS)
        add(f"those three, geometric mean against {peer or 'the best'}", mean, limit)
    for name in "small1", "small2":
        add(f"{name}, against jemalloc", ratio(results[name], "jemalloc"), 1.1)
    for name, runs in results.items():
        if name not in ("churn", "grow", "small1", "small2", "start-up", *ARRAY_PROGRAMS):
            add(f"{name}, against the best ({best_peer(runs)})", ratio(runs), 1.05)
    shares = {name: runs["auto"].peak_mib / (1.1 * runs["glibc"].peak_mib + 32) for name, runs in results.items()}
    worst = max(shares, key=lambda name: shares[name])
    add(f"peak against 1.1 × glibc's + 32 MiB, at its worst ({worst})", shares[worst], 1)
    add("start-up, added ms", (start["auto"].time - start["glibc"].time) / 1000, 0.5)
    add("start-up, added MiB", start["auto"].peak_mib - start["glibc"].peak_mib, 2)
    add("crowd300 against crowd30, time for a block",
        results["crowd300"]["auto"].time / results["crowd30"]["auto"].time, 1.2)
    return table(["`auto` on", "at most", "measured", ""], rows)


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
    contenders = {name: words for name, words in CONTENDERS.items() if not against or name in against}

    def measure(each: Workload, is_cold: bool) -> dict[str, Runs]:
        found = compare(contenders, each.command, 1 if is_cold else rounds, uses_metric=each.unit != "s",
                        warm_mib=None if is_cold else each.warm_mib)
        print(f"{each.name}{', cold' if is_cold else ''}:",
              *(f"{name} {figure(runs.time)}/{runs.peak_mib:.0f}M" for name, runs in found.items()), file=sys.stderr)
        return found

    results = {each.name: measure(each, False) for each in workloads}
    units = {each.name: each.unit for each in workloads}
    tables = {"times": matrix(results, lambda runs: f"{figure(runs.time)} ±{runs.spread:.0%}", units),
              "peaks": matrix(results, lambda runs: figure(runs.peak_mib)),
              "faults": matrix(results, lambda runs: f"{runs.faults:,.0f}")}
    if only or against:
        return tables
    cold = {each.name: measure(each, True) for each in workloads if each.runs_cold}
    if draws:
        draw(results)
    return tables | {"cold": matrix(cold, lambda runs: figure(runs.time), units), "targets": targets(results)}
