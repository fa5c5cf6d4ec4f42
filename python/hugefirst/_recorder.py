"""Traces of single tests and cells, and of the processes that they start."""
from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from ._library import TRACED_ALREADY, call, trace_path
from ._region import Region


def pid_of(name: str) -> int:
    """From PROGRAM-HOST-PID-N.trace."""
    return int(name.rsplit("-", 2)[1])


def is_running(name: str) -> bool:
    return pid_of(name) != os.getpid() and os.path.exists(f"/proc/{pid_of(name)}")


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
        self._is_recording = False
        self._stretches = 0
        self.folder = Path(tempfile.mkdtemp(prefix="hugefirst-")).absolute()
        self.own_trace: Path | None = None
        self.other_traces: list[Path] = []

    def environment(self) -> dict[str, str]:
        """Has new programs record too, unless the user has chosen where."""
        if os.environ.get("HUGEFIRST_TRACE") and trace_path() is not None:
            return {}
        return {"HUGEFIRST_TRACE": str(self.folder).replace("%", "%%"), "HUGEFIRST_TRACE_LIMIT": "1G"}

    def begin(self) -> None:
        """A child that is forked from now on records too."""
        self.end()
        self._is_recording = call("trace_begin", os.fsencode(self.folder), accepted=TRACED_ALREADY) == 0

    def end(self) -> None:
        if self._is_recording:
            self._is_recording = False
            call("trace_end")

    @contextmanager
    def record(self, name: str) -> Iterator[Region]:
        """Afterwards the traces are those that have the stretch, which is the region in them."""
        self.end()
        for entry in os.listdir(self.folder):
            if ".trace" not in entry or not is_running(entry):
                (self.folder / entry).unlink(missing_ok=True)
        self.begin()
        self.own_trace = trace_path()
        # Where the user has asked for a trace, the folder also has earlier processes, and those of xdist's other workers.
        is_users = self.own_trace is not None and not self._is_recording and "PYTEST_XDIST_WORKER" not in os.environ
        folders = [self.folder, self.own_trace.parent] if self.own_trace and is_users else [self.folder]
        earlier = set(folders[-1].glob("*.trace")) if is_users else set()
        self._stretches += 1
        try:
            with Region(f"{name[-60:]} ({self._stretches})" if not self._is_recording else name[-60:]) as region:
                yield region
        finally:
            self.end()
            self.other_traces = sorted(path for folder in folders for path in folder.glob("*.trace")
                                       if path not in earlier and pid_of(path.name) != os.getpid())

    def traces(self) -> list[Path]:
        return [self.own_trace, *self.other_traces] if self.own_trace else []

    def close(self) -> None:
        if os.getpid() == self._owner:
            self.end()
            shutil.rmtree(self.folder, ignore_errors=True)
