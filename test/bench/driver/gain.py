"""Programs whose large blocks are dense: page faults against glibc's, and time against glibc tuned for huge pages."""
import targets
from allocators import CONTENDERS
from measure import BUILD, WORKLOADS, Words, compare
from page import figure, table
from workloads import PYTHON

PROGRAMS: dict[str, tuple[Words, int]] = {  # With a little more MiB than its peak.
    "pictures, by rows and by tiles": ([str(BUILD / "test/tiles")], 384),
    "Pillow": ([PYTHON, str(WORKLOADS / "images.py")], 512),
    "pandas": ([PYTHON, str(WORKLOADS / "frames.py")], 2560),
    "Octave": (["octave-cli", "--norc", "--no-history", str(WORKLOADS / "heat.m")], 384),
    "R": (["Rscript", str(WORKLOADS / "vec.R")], 768),
}


def measure_all(rounds: int) -> dict[str, str]:
    rows = []
    for title, (command, warm_mib) in PROGRAMS.items():
        runs = compare({name: CONTENDERS[name] for name in ("glibc", "glibc tuned", "auto")}, command, rounds,
                       warm_mib=warm_mib)
        share = runs["auto"].faults / runs["glibc"].faults
        rows.append([title, f"{runs['glibc'].faults:,.0f}", f"{share:.2f}", "met" if share <= 0.1 else "**missed**",
                     figure(runs["auto"].time / runs["glibc"].time),
                     *targets.row(title, targets.ratios(runs, "glibc tuned"), 1.05)[2:]])
    return {"gain": table(["", "faults, glibc", "`auto`'s share", "at most 0.1", "time against glibc's",
                           "against glibc tuned", "95% interval", "at most 1.05"], rows)}
