"""Traces of single tests and cells, and of the processes that they start."""
from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from ._library import TRACED_ALREADY, call, trace_path
from ._region import Region


def pid_of(name: str) -> int:
    """From PROGRAM-HOST-PID-N.trace."""
    return int(name.rsplit("-", 2)[1])


def is_running(name: str) -> bool:
    return pid_of(name) != os.getpid() and os.path.exists(f"/proc/{pid_of(name)}")


def is_descendant(pid: int) -> bool:
    with suppress(OSError):
        while pid > 1 and pid != os.getpid():
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == os.getpid()


@contextmanager
def added_variables(variables: dict[str, str]) -> Iterator[None]:
    """Only these are put back: what the program itself sets stays."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


class Recorder:
    """Its folder lasts, since a worker that one stretch has started may serve the next."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._is_recording = self._is_closed = False
        self._stretches, self._began = 0, 0.0
        self.folder = Path(tempfile.mkdtemp(prefix="hugefirst-")).absolute()
        self.own_trace: Path | None = None
        self.is_alone = False  # Whether that has only the last stretch.
        self.other_traces: list[Path] = []

    def environment(self) -> dict[str, str]:
        """Has new programs record too, unless the user has chosen where."""
        if os.environ.get("HUGEFIRST_TRACE") and trace_path() is not None:
            return {}
        return {"HUGEFIRST_TRACE": str(self.folder).replace("%", "%%"), "HUGEFIRST_TRACE_LIMIT": "1G",
                "HUGEFIRST_TRACE_SAMPLE": os.environ.get("HUGEFIRST_TRACE_SAMPLE", "64K")}

    def _begin(self) -> None:
        self.end()
        for entry in os.listdir(self.folder):
            if ".trace" not in entry or not is_running(entry):
                (self.folder / entry).unlink(missing_ok=True)
        self._is_recording = call("trace_begin", os.fsencode(self.folder), accepted=TRACED_ALREADY) == 0
        self._began = time.monotonic()

    def begin_in_child(self) -> None:
        """One that is forked while this process records does so anyway."""
        with suppress(OSError):
            if not self._is_closed:
                call("trace_begin", os.fsencode(self.folder), accepted=TRACED_ALREADY)

    def end(self) -> None:
        if self._is_recording:
            self._is_recording = False
            call("trace_end")

    @contextmanager
    def record(self, name: str, *, needs_lines: bool = True) -> Iterator[Region]:
        """Afterwards the traces are those that have the stretch, which is the region in them.

        For its lines it needs a trace to itself. Other stretches share one for a while, which is cheaper.
        """
        if needs_lines or not self._is_recording or time.monotonic() > self._began + 2:
            self._begin()
        self.own_trace = trace_path()
        # The folder of a trace that the user has asked for also has earlier processes, and xdist's other workers.
        is_users = self.own_trace is not None and not self._is_recording and "PYTEST_XDIST_WORKER" not in os.environ
        folders = [self.folder, self.own_trace.parent] if self.own_trace and is_users else [self.folder]

        def listed() -> set[Path]:
            return {folder / name for folder in folders for name in os.listdir(folder)
                    if name.endswith(".trace") and pid_of(name) != os.getpid()}

        def may_serve(path: Path) -> bool:
            return is_running(path.name) if path.parent == self.folder else is_descendant(pid_of(path.name))

        earlier = {path for path in listed() if not may_serve(path)}
        self._stretches += 1
        self.is_alone = needs_lines and self._is_recording
        try:
            with Region(name[-60:] if self.is_alone else f"{name[-60:]} ({self._stretches})") as region:
                yield region
        finally:
            if needs_lines:
                self.end()
            self.other_traces = sorted(listed() - earlier)

    def traces(self) -> list[Path]:
        return [self.own_trace, *self.other_traces] if self.own_trace else []

    def close(self) -> None:
        self._is_closed = True
        if os.getpid() == self._owner:
            self.end()
            shutil.rmtree(self.folder, ignore_errors=True)
