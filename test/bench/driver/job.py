"""A command and its children as one job, whose memory is counted once."""
import itertools
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Words, clean_environment

MIB = 1 << 20
PARTLY_MAPPED = Path("/sys/kernel/mm/transparent_hugepage/hugepages-2048kB/stats/nr_anon_partially_mapped")
NUMBERS = itertools.count()


def field(path: Path, name: str) -> int:
    return int(re.findall(rf"(?m)^{name}:?\s+(\d+)", path.read_text())[0])


def make_cgroup() -> Path | None:
    """A child of our own, with the memory controller."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = f"memory{groups['memory']}" if "memory" in groups else groups.get("", "").lstrip("/")
    folder = Path("/sys/fs/cgroup", own, f"hugefirst-bench-{os.getpid()}-{next(NUMBERS)}")
    try:
        folder.mkdir()
    except OSError:
        return None
    if (folder / "memory.stat").exists():
        return folder
    folder.rmdir()
    return None


def family_of(pid: int) -> Iterator[int]:
    yield pid
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield from family_of(int(child))


def partly_mapped_pages() -> int:
    return int(PARTLY_MAPPED.read_text()) if PARTLY_MAPPED.exists() else 0


class Job:
    """The command has to run until its standard input ends. `words` are for env.

    Memory is the cgroup's count. Without a cgroup it is summed PSS, and 2 MiB for each partly mapped huge page that
    goes with the job; the peak is then that of the largest process.
    """

    def __init__(self, words: Words) -> None:
        self.cgroup = make_cgroup()
        enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', f"{self.cgroup}/cgroup.procs"] if self.cgroup else []
        self.process = subprocess.Popen([*enter, "env", *words], env=clean_environment(), stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, text=True)

    def peak_mib(self) -> float:
        if self.cgroup is None:
            return max(field(Path(f"/proc/{pid}/status"), "VmHWM") for pid in family_of(self.process.pid)) / 1024
        version_1 = self.cgroup / "memory.max_usage_in_bytes"
        peak = int((version_1 if version_1.exists() else self.cgroup / "memory.peak").read_text())
        return (peak - self.file_cache_bytes()) / MIB

    def file_cache_bytes(self) -> int:
        assert self.cgroup is not None
        return sum(field(self.cgroup / "memory.stat", name) for name in ("active_file", "inactive_file"))

    def processes(self) -> int:
        return len(list(family_of(self.process.pid)))

    def end(self) -> float:
        """Returns the MiB that it held."""
        if self.cgroup is None:
            held = 1024 * sum(field(Path(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in family_of(self.process.pid))
            before = partly_mapped_pages()
            self.process.communicate()
            return held / MIB + 2 * max(0, before - partly_mapped_pages())
        version_1 = self.cgroup / "memory.usage_in_bytes"
        held = int((version_1 if version_1.exists() else self.cgroup / "memory.current").read_text())
        held -= self.file_cache_bytes()
        self.process.communicate()
        while (self.cgroup / "cgroup.procs").read_text():
            time.sleep(0.01)
        self.cgroup.rmdir()
        return held / MIB
