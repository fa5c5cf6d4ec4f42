"""Starting pytest again with the preload, which cannot be added to a running process."""
from __future__ import annotations

import fnmatch
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

from ._command import under_preload
from ._library import own_command_line

MARK = re.compile(rb"""mark\.memory_limit|add_marker\(["']memory_limit""")
RESTARTED = "PYTEST_HUGEFIRST_RESTARTED"


def sources_in(place: Path, patterns: list[str], skipped: list[str]) -> Iterator[Path]:
    """The Python files in the folders that have tests, and the conftest.py files that apply to them."""
    yield from (folder / "conftest.py" for folder in place.parents)
    if not place.is_dir():
        yield from place.parent.glob("*.py")
    for folder, inner, files in os.walk(place):
        is_environment = folder != str(place) and ("pyvenv.cfg" in files or "conda-meta" in inner)
        inner[:] = [name for name in inner
                    if not is_environment and not any(fnmatch.fnmatch(name, pattern) for pattern in skipped)]
        if "conftest.py" in files or any(fnmatch.filter(files, os.path.basename(pattern)) for pattern in patterns):
            yield from (Path(folder, name) for name in files if name.endswith(".py"))


def mentions_mark(places: list[Path], patterns: list[str], skipped: list[str]) -> bool:
    """By their text, since collecting the tests would run their imports twice."""
    return any(os.access(path, os.R_OK) and path.is_file() and MARK.search(path.read_bytes())
               for place in places for path in sources_in(place, patterns, skipped))


def options() -> list[str]:
    """The tests keep the allocator that they would have had, unless the user has named a policy."""
    return [] if "HUGEFIRST_POLICY" in os.environ else ["--policy=off"]


def is_pytest_itself() -> bool:
    """Or else a script has called pytest.main(), and must not be run again from its start."""
    main = Path(sys.argv[0]) if sys.argv else Path()
    return main.name in ("pytest", "py.test", "pytest-3", "py.test-3") or main.parts[-2:] == ("pytest", "__main__.py")


def become_preloaded() -> None:
    words = under_preload(own_command_line(), *options())
    sys.stdout.flush()
    os.execve(words[0], words, {**os.environ, RESTARTED: "1"})


def run_preloaded(arguments: list[str], folder: Path) -> int:
    words = under_preload([sys.executable, "-m", "pytest", *arguments], *options())
    environment = {**os.environ, RESTARTED: "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    sys.stdout.flush()
    return subprocess.run(words, cwd=folder, env=environment, check=False).returncode
