"""The hugefirst command, which does all analysis."""
from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path


def find_command() -> str:
    """The one that was installed with this package, whether or not its environment is active."""
    for folder in list(Path(__file__).absolute().parents)[1:5]:
        if (folder / "bin/hugefirst").is_file():
            return str(folder / "bin/hugefirst")
    found = shutil.which("hugefirst")
    if found is None:
        raise FileNotFoundError("the hugefirst command is neither beside this package nor on the PATH")
    return found


def under_preload(words: list[str], *options: str) -> list[str]:
    return [find_command(), "run", "--quiet", *options, "--", *words]


def report(traces: list[Path], *options: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    return subprocess.run([find_command(), "report", *map(str, traces), *options], stdin=subprocess.DEVNULL,
                          capture_output=True, encoding="utf-8", errors="replace", env=environment, check=False)
