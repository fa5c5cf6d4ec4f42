"""Usage: python_frames.py HUGEFIRST PYTHON... Checks the lines and the order of frames in each one's trace."""
import re
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = Path(__file__).resolve().parents[1] / "trace/job.py"


def folded_stacks(hugefirst: str, python: str) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([hugefirst, "trace", "-o", folder, "--", python, JOB], check=True, capture_output=True)
        text = subprocess.run([hugefirst, "export", "-f", "folded", "--figure", "allocations", folder],
                              check=True, capture_output=True, text=True).stdout
    return [line.rsplit(" ", 1)[0].split(";") for line in text.splitlines()]


def problems(hugefirst: str, python: str) -> list[str]:
    stacks = folded_stacks(hugefirst, python)
    innermost = {[frame for frame in stack if "(job.py:" in frame][-1]: stack
                 for stack in stacks if any("(job.py:" in frame for frame in stack)}
    marks = {match[1]: f"{match[1]} (job.py:{number})" for number, line in enumerate(JOB.read_text().splitlines(), 1)
             if (match := re.search(r"# in (\w+)$", line))}
    found = [f"no stack ends in {frame}" for frame in marks.values() if frame not in innermost]
    callback = ";".join(innermost.get(marks["compare"], []))
    if not re.search(r"<module> \(job.py:\d+\);main \(job.py:\d+\);.*qsort.*;compare \(job", callback):
        found.append(f"Python and C are out of order in {callback}")
    if "_PyEval_" in callback:
        found.append(f"the interpreter's frames are left in {callback}")
    if max(stack.count(marks["deep"]) for stack in stacks) != 81:
        found.append("a deep stack has lost frames")
    return found


if __name__ == "__main__":
    lines = [f"{python}: {problem}" for python in sys.argv[2:] for problem in problems(sys.argv[1], python)]
    if lines:
        sys.exit("\n".join(lines))
    print(f"every marked line is named, in {len(sys.argv) - 2} interpreters")
