"""Usage: python_judges.py HUGEFIRST, with memray, py-spy and pandas installed. Compares our lines with theirs."""
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import memray

JOB = Path(__file__).resolve().parents[1] / "bench/workloads/pandas_group.py"
WAITS = """
import asyncio, ctypes, sys
def rows():
    yield bytearray(77 << 20), print(flush=True), sys.stdin.read()
async def load():
    return sorted([0], key=lambda _: len(next(rows())))
asyncio.run(load())
"""


def output(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True).stdout


def our_top_lines(hugefirst: str, folder: Path) -> list[int]:
    output(hugefirst, "trace", "-o", folder / "top", "--", sys.executable, JOB)
    report = json.loads(output(hugefirst, "report", "--json", "--top", 1000, folder / "top"))
    held: Counter[int] = Counter()
    for site in report["host"]["sites"]["peak"] + report["mapped"]["sites"]["peak"]:
        for line in [frame["line"] for frame in site["frames"] if frame["file"] == str(JOB)][:1]:
            held[line] += site["peak_bytes"]
    return [line for line, _ in held.most_common(3)]


def memrays_top_lines(folder: Path) -> list[int]:
    output(sys.executable, "-m", "memray", "run", "-o", folder / "capture", JOB)
    held: Counter[int] = Counter()
    for record in memray.FileReader(folder / "capture").get_high_watermark_allocation_records():
        stack = record.stack_trace()
        # It counts address space, of which allocators reserve much as they are imported.
        if not any("importlib" in file for _, file, _ in stack):
            for line in [line for _, file, line in stack if file == str(JOB)][:1]:
                held[line] += record.size
    return [line for line, _ in held.most_common(3)]


def stacks_of_one_line(hugefirst: str, folder: Path) -> tuple[list[str], list[str]]:
    (folder / "waits.py").write_text(WAITS)
    command = [hugefirst, "run", "-q", "--trace", str(folder / "one"), "--", sys.executable, str(folder / "waits.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        threads = json.loads(output(Path(sys.executable).with_name("py-spy"), "dump", "--json", "--pid", process.pid))
    theirs = [f"{frame['name']} ({Path(frame['filename']).name}:{frame['line']})" for frame in threads[0]["frames"]]
    largest = max(output(hugefirst, "export", "-f", "folded", folder / "one").splitlines(),
                  key=lambda line: int(line.rsplit(" ", 1)[1]))
    return re.findall(r"[^;]+ \([^;]+:\d+\)", largest), theirs[::-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        ours, memrays = our_top_lines(sys.argv[1], Path(scratch)), memrays_top_lines(Path(scratch))
        our_stack, py_spys = stacks_of_one_line(sys.argv[1], Path(scratch))
    if set(ours) != set(memrays) or our_stack != py_spys:
        sys.exit(f"lines {ours} against memray's {memrays}; stack {our_stack} against py-spy's {py_spys}")
    print(f"the top {len(ours)} lines are memray's, and a stack of {len(our_stack)} frames is py-spy's")
