"""What one test held, and the words for it."""
from __future__ import annotations

import json
import linecache
import os
from typing import Any, NamedTuple

from ._command import report
from ._library import parse_size
from ._recorder import Recorder
from ._region import Region

MOST_LINES = 5
MANY_SITES = "--top=100"  # Earlier tests may have the largest.
HOST_SPACES = ("host", "pinned", "mapped")


class Limit(NamedTuple):
    bytes: int
    gpu_bytes: int | None  # With it, `bytes` is for the host alone.


def limit_from(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Limit:
    if len(arguments) != 1 or set(keywords) - {"gpu"}:
        raise ValueError('it takes one size, and perhaps one for the GPUs: memory_limit("200M", gpu="2G")')
    return Limit(parse_size(arguments[0]), parse_size(keywords["gpu"]) if "gpu" in keywords else None)


def size_text(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024 ** power:.1f} {' KMGT'[power]}iB" if power else f"{count:.0f} B"


def site_text(frames: list[dict[str, Any]]) -> str:
    own = [frame for frame in frames if frame.get("python") == "user"] or \
        [frame for frame in frames if "python" in frame]
    if not own:
        return ", from ".join(frame["function"] for frame in frames[:2])
    path, line = own[0]["file"], own[0]["line"]
    shown = os.path.relpath(path) if path.startswith(os.getcwd() + "/") else path
    return f"{shown}:{line}  {linecache.getline(path, line).strip()}"


class Held:
    """The library has this process's figures. Only a report has those of its children, and the lines."""

    def __init__(self, recorder: Recorder, region: Region) -> None:
        self._traces, self._name, self._is_alone = recorder.traces(), region.name, recorder.is_alone
        self._document: dict[str, Any] | None = None
        self.host_bytes = region.peak_bytes
        self.gpu_bytes = sum(gpu.peak_bytes for gpu in region.gpus.values())
        if not recorder.other_traces:
            return
        document = self._report()
        self.host_bytes = max(self.host_bytes, document["added_peak_bytes"])
        self.gpu_bytes += sum(gpu["tensor_peak_bytes"] or gpu["peak_bytes"] for gpu in document["device"]["gpus"]
                              if document["processes"][gpu["peak_process"]]["pid"] != os.getpid())

    def _read(self, *options: str) -> dict[str, Any]:
        made = report(self._traces, "--json", "--depth=1", *options)
        if not made.stdout:
            raise RuntimeError(made.stderr.strip())
        document: dict[str, Any] = json.loads(made.stdout)
        return document

    def _report(self) -> dict[str, Any]:
        if self._document is None:
            self._document = self._read(f"--region={self._name}", MANY_SITES)
        return self._document

    def _held_before(self) -> list[dict[str, Any]]:
        """The sites of what earlier tests still hold, which a trace of the whole run shows too."""
        if self._is_alone:
            return []
        start = next(region["spans"][0][1] for region in self._report()["regions"] if region["name"] == self._name)
        # The command rounds a time to a millisecond, and that must not take in the test's first blocks.
        document = self._read(f"--to={start - 0.001:.3f}s", MANY_SITES)
        return [site for space in HOST_SPACES for site in document[space]["sites"]["leaked"]]

    def breach(self, limit: Limit) -> str | None:
        judged = [("", self.host_bytes + self.gpu_bytes, limit.bytes)] if limit.gpu_bytes is None else \
            [(" on the host", self.host_bytes, limit.bytes), (" on the GPUs", self.gpu_bytes, limit.gpu_bytes)]
        for place, held, most in judged:
            if held > most:
                share = f", {size_text(self.gpu_bytes)} of it on GPUs" if self.gpu_bytes and not place else ""
                return "\n".join([f"the test held {size_text(held)}{place}{share}, and its memory_limit is "
                                  f"{size_text(most)}", *self._lines(held)])
        return None

    def _lines(self, held: int) -> list[str]:
        document = self._report()
        sites = [(site, "") for space in HOST_SPACES for site in document[space]["sites"]["peak"]]
        for gpu in document["device"]["gpus"]:
            sites += [(site, f"  (GPU {gpu['device']})") for site in gpu.get("at_tensor_peak", gpu)["holders"]]
        by_line: dict[str, int] = {}
        for site, where in sites:
            text = site_text(site["frames"]) + where
            by_line[text] = by_line.get(text, 0) + site["peak_bytes"]
        for site in self._held_before():
            text = site_text(site["frames"])
            by_line[text] = by_line.get(text, 0) - site["leaked_bytes"]
        largest = sorted(by_line.items(), key=lambda line: -line[1])[:MOST_LINES]
        lines = [f"  {size_text(count):>10}  {text}" for text, count in largest if count >= held / 100]
        children = len({process["pid"] for process in document["processes"]} - {os.getpid()})
        return [*lines, f"It had child processes ({children}), and the lines are those of the largest process."] \
            if children else lines
