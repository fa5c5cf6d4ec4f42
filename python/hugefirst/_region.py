"""A named stretch of a program."""
from __future__ import annotations

import ctypes
from contextlib import ContextDecorator
from typing import NamedTuple

from ._library import MAX_NAME_BYTES, CFigures, call, is_loaded, not_loaded


class Change(NamedTuple):
    """From what the process held when a region began."""

    peak_bytes: int
    growth_bytes: int


class Region(ContextDecorator):
    """Its figures can be read inside it, as they are so far, and after it."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a region needs a name, and {name!r} is none")
        self.name = name
        self._handles: list[ctypes.c_void_p] = []
        self._figures: CFigures | None = None

    def _recreate_cm(self) -> Region:
        """As a decorator it makes one for each call, since several threads may be in the function."""
        return Region(self.name)

    def __enter__(self) -> Region:
        if is_loaded():
            name = self.name.replace("\0", " ").encode(errors="replace")[:MAX_NAME_BYTES]
            handle = ctypes.c_void_p()
            call("region_begin", name.decode(errors="ignore").encode(), ctypes.byref(handle))
            self._handles.append(handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self._handles:
            self._figures = self._ask("region_end", self._handles.pop())

    @staticmethod
    def _ask(function: str, handle: ctypes.c_void_p) -> CFigures:
        figures = CFigures()
        call(function, handle, ctypes.byref(figures), ctypes.c_size_t(ctypes.sizeof(figures)))
        return figures

    def _read(self) -> CFigures:
        if not is_loaded():
            raise not_loaded("a region's figures need")
        figures = self._ask("region_read", self._handles[-1]) if self._handles else self._figures
        if figures is None:
            raise RuntimeError(f"the region {self.name!r} has not begun; use it in a with statement")
        return figures

    @property
    def host(self) -> Change:
        host = self._read().host
        return Change(host.peak_bytes, host.growth_bytes)

    @property
    def gpus(self) -> dict[int, Change]:
        """By CUDA ordinal, for those on which anything changed."""
        return {ordinal: Change(gpu.peak_bytes, gpu.growth_bytes) for ordinal, gpu in enumerate(self._read().devices)
                if gpu.peak_bytes or gpu.growth_bytes}

    @property
    def peak_bytes(self) -> int:
        """The most host memory that the process held on top of what it had at the start."""
        return self.host.peak_bytes

    @property
    def growth_bytes(self) -> int:
        """What it holds on top of that at the end, which is negative if it has let go of more than it took."""
        return self.host.growth_bytes

    def __repr__(self) -> str:
        if not self._handles and self._figures is None:
            return f"Region({self.name!r})"
        return f"Region({self.name!r}, host={self.host}, gpus={self.gpus})"


def region(name: str) -> Region:
    """For a with statement, or as a decorator. Without the library it does nothing."""
    return Region(name)
