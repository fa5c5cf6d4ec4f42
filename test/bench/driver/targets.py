"""What auto aims at, judged on a longer series of runs against the peers that matter for each workload."""
import math
import statistics

from measure import Results, Runs, Words
from page import table

ARRAY_PROGRAMS = ["Octave", "R", "PyTorch"]
NAMED_RIVALS = {"churn": ["jemalloc huge", "glibc tuned"], "grow": ["glibc huge"], "small1": ["jemalloc"],
                "small2": ["jemalloc"], "start-up": ["glibc"]}

Series = list[float]  # One figure for each round.


def rivals(workload: str, runs: dict[str, Runs], peers: Words) -> Words:
    """The fastest of many noisy figures is also a lucky one. So the first runs only choose whom to measure again."""
    ranked = sorted(peers, key=lambda name: runs[name].time)
    fastest = ranked[:3 if runs[ranked[2]].time < 1.05 * runs[ranked[0]].time else 2]
    return NAMED_RIVALS.get(workload) or list(dict.fromkeys(fastest + ["glibc"] * (workload in ARRAY_PROGRAMS)))


def ratios(runs: dict[str, Runs], peer: str) -> Series:
    return [ours / theirs for ours, theirs in zip(runs["auto"].times, runs[peer].times)]


def best_peer(runs: dict[str, Runs]) -> str:
    return max((name for name in runs if name != "auto"), key=lambda name: statistics.median(ratios(runs, name)))


def interval(series: Series) -> tuple[float, float]:
    """Where the median lies with about 95% confidence, by the sign test."""
    outside = max(0, math.floor((len(series) + 1) / 2 - 0.98 * math.sqrt(len(series))) - 1)
    return sorted(series)[outside], sorted(series)[-1 - outside]


def row(what: str, series: Series, limit: float) -> Words:
    value, (low, high) = statistics.median(series), interval(series)
    verdict = "met" if high <= limit else "tie" if low <= limit else "**missed**"
    return [what, f"{limit:g}", f"{value:.2f}", f"{low:.2f} to {high:.2f}" if len(series) > 1 else "", verdict]


def judge(results: Results, finals: Results) -> str:
    def against(name: str, peer: str | None, limit: float) -> Words:
        best = best_peer(finals[name])
        return row(f"{name}, against {peer or f'the best ({best})'}", ratios(finals[name], peer or best), limit)

    each = [ratios(finals[name], "glibc") for name in ARRAY_PROGRAMS]
    churn, start = finals["churn"], finals["start-up"]
    shares = {name: max(runs["auto"].peaks_mib + finals[name]["auto"].peaks_mib) / (1.1 * runs["glibc"].peak_mib + 32)
              for name, runs in results.items()}
    worst = max(shares, key=lambda name: shares[name])
    rest = {name: against(name, None, 1.05) for name in finals if name not in (*NAMED_RIVALS, *ARRAY_PROGRAMS)}
    level = {name: cells[2] for name, cells in rest.items() if cells[-1] in ("met", "tie")}
    return table(["`auto` on", "at most", "measured", "95% interval", ""], [
        against("churn", "jemalloc huge", 0.55),
        against("churn", "glibc tuned", 1),
        row("churn, memory against glibc tuned", [churn["auto"].peak_mib / churn["glibc tuned"].peak_mib], 1),
        against("grow", "glibc huge", 0.65),
        *(against(name, None, 1) for name in ARRAY_PROGRAMS),
        row("those three, geometric mean against glibc",
            [statistics.geometric_mean(three) for three in zip(*each)], 0.55),
        *(against(name, "jemalloc", 1.1) for name in ("small1", "small2")),
        *(cells for name, cells in rest.items() if name not in level),
        row(f"peak against 1.1 × glibc's + 32 MiB, at its worst ({worst})", [shares[worst]], 1),
        row("start-up, added ms",
            [(ours - theirs) / 1000 for ours, theirs in zip(start["auto"].times, start["glibc"].times)], 0.5),
        row("start-up, added MiB", [start["auto"].peak_mib - start["glibc"].peak_mib], 2),
        row("crowd300 against crowd30, time for a block",
            [finals["crowd300"]["auto"].time / finals["crowd30"]["auto"].time], 1.2),
    ]) + f"\nThese meet or tie with 1.05 against the best: {', '.join(map(' '.join, level.items()))}.\n"
