"""What hooks, statistics and tracing cost."""
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from measure import BUILD, HUGEFIRST, MICRO, Words, compare, preloaded
from page import figure, table
from workloads import DICT_JSON


def instructions_for_pair(settings: Words) -> float:
    """The difference of two runs leaves start-up out."""
    def total(pairs: int) -> int:
        done = subprocess.run(["env", *settings, "valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null",
                               MICRO, "small1", str(pairs)], capture_output=True, text=True, check=True)
        return int(re.findall(r"Collected : (\d+)", done.stderr)[-1])

    return (total(600_000) - total(300_000)) / 300_000


def small_pairs(folder: Path, rounds: int) -> dict[str, str]:
    contenders: dict[str, Words] = {
        "glibc": [],
        "jemalloc": ["LD_PRELOAD=libjemalloc.so.2"],
        "hugefirst": preloaded(),
        "with a rule for large blocks and a hook for devices": preloaded(RULES="size>=1M policy=huge_only",
                                                                         HOOKS="spill"),
        "with a sampled trace": preloaded(TRACE=str(folder / "sampled")),
        "under `huge_only`": preloaded(POLICY="huge_only"),
        "with `HOST_LIMIT`": preloaded(HOST_LIMIT="50%"),
        "under `off`": preloaded(POLICY="off"),
        "with statistics, as under `hugefirst run` without `--quiet`": preloaded(STATS="/dev/null"),
        "with a hook that passes every call on": preloaded(HOOKS=str(BUILD / "test/pass_through.so")),
    }
    timed = [compare(contenders, [MICRO, name, "10000000"], rounds, uses_metric=True, warm_mib=0)
             for name in ("small1", "small2")]
    rows = [[name, f"{instructions_for_pair(words):.0f}", *(figure(runs[name].time) for runs in timed)]
            for name, words in contenders.items()]
    return {"pairs": table(["", "instructions", "ns", "ns on two threads"], rows)}


def record(traces: Path, command: Words) -> tuple[int, int]:
    """Returns the events and the bytes of a trace of every call."""
    shutil.rmtree(traces, ignore_errors=True)
    subprocess.run(["env", *preloaded(TRACE=str(traces), TRACE_SAMPLE="0"), *command], check=True,
                   stdout=subprocess.DEVNULL)
    report = json.loads(subprocess.check_output([HUGEFIRST, "report", "--json", str(traces)]))
    return sum(each["events"] for each in report["processes"]), sum(file.stat().st_size for file in traces.iterdir())


def tracing(folder: Path, rounds: int) -> dict[str, str]:
    traces = folder / "traces"
    contenders: dict[str, Words] = {"untraced": preloaded(),
                                    "sampled": preloaded(TRACE=str(traces)),
                                    "every call": preloaded(TRACE=str(traces), TRACE_SAMPLE="0"),
                                    "sampled, limited": preloaded(TRACE=str(traces), TRACE_LIMIT="10M"),
                                    "every call, limited": preloaded(TRACE=str(traces), TRACE_SAMPLE="0",
                                                                     TRACE_LIMIT="1G"),
                                    "glibc": [],
                                    "heaptrack": ["heaptrack", "-o", str(folder / "heaptrack")]}
    rows = []
    cases: list[tuple[str, Words, Words]] = [("small pairs on two threads, ns", [], [MICRO, "small2", "1500000"]),
                                             ("Python, s", DICT_JSON[:1], DICT_JSON[1:])]
    for name, variables, command in cases:
        runs = compare({label: variables + words for label, words in contenders.items()}, command, rounds,
                       uses_metric=not variables, warm_mib=384, outputs_agree=False)
        times = {label: each.time for label, each in runs.items()}
        share = (times["every call"] - times["untraced"]) / (times["heaptrack"] - times["glibc"])
        events, size = record(traces, variables + command)
        rows.append([name, *map(figure, times.values()), f"{share:.2f}", f"{size / events:.2f}"])
    costs = table(["", *contenders, "added time, against heaptrack's", "bytes an event"], rows)

    rows = []
    for pairs in 5_000_000, 50_000_000:
        events, _ = record(traces, [MICRO, "small1", str(pairs)])
        read = compare({"": []}, [HUGEFIRST, "report", str(traces)], min(rounds, 3), warm_mib=0)[""]
        rows.append([f"{events / 1e6:.0f} million", figure(read.time), figure(events / read.time / 1e6),
                     figure(read.peak_mib)])
    return {"tracing": costs, "reading": table(["events", "seconds", "millions a second", "peak MiB"], rows),
            "pages": pages(folder)}


def pages(folder: Path) -> str:
    traces, page = folder / "traces", folder / "page.html"
    ranks = 'for rank in $(seq 0 63); do OMPI_COMM_WORLD_RANK=$rank /usr/bin/python3 -c "import numpy" & done; wait'
    cases = {"300,000 stacks": [str(BUILD / "test/trace_subjects"), "--body", "has_many_stacks", "300000"],
             "64 ranks that import NumPy": ["sh", "-c", ranks]}
    browser = ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
               "--disable-background-networking", "--disable-component-update", f"--user-data-dir={folder / 'profile'}",
               f"--screenshot={folder / 'page.png'}", *(["--no-sandbox"] if os.geteuid() == 0 else []), page.as_uri()]
    rows = []
    for name, command in cases.items():
        record(traces, command)
        made, opened = (compare({"": []}, words, 3, warm_mib=0, outputs_agree=False)[""]
                        for words in ([HUGEFIRST, "report", "--html", "-o", str(page), str(traces)], browser))
        rows.append([name, figure(made.time), figure(made.peak_mib), figure(page.stat().st_size / 1e6),
                     figure(opened.time)])
    return table(["", "seconds to make", "peak MiB", "page, MB", "seconds to open"], rows)
