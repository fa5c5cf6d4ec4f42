"""The C interface of hugefirst.h, in the library that this process was started with."""
from __future__ import annotations

import ctypes
import functools
import os
import shlex
import sys
from pathlib import Path

TRACED_ALREADY, SYSTEM = 9, 10
MAX_NAME_BYTES, MAX_DEVICES = 255, 64


class NotLoadedError(RuntimeError):
    """This needs the library, and the process runs without it."""


class CChange(ctypes.Structure):
    _fields_ = [("peak_bytes", ctypes.c_uint64), ("growth_bytes", ctypes.c_int64)]


class CFigures(ctypes.Structure):
    _fields_ = [("host", CChange), ("devices", CChange * MAX_DEVICES)]


@functools.lru_cache(maxsize=None)
def library() -> ctypes.CDLL | None:
    """None also where it is turned off. The calls keep the GIL, since they are short."""
    process = ctypes.PyDLL(None, use_errno=True)
    if not hasattr(process, "hugefirst_region_begin"):
        return None
    process.hugefirst_error_text.restype = ctypes.c_char_p
    # It says that it is turned off before it looks at the arguments.
    return None if process.hugefirst_region_begin(None, None) == SYSTEM else process


def is_loaded() -> bool:
    return library() is not None


def own_command_line() -> list[str]:
    return [sys.executable, *map(os.fsdecode, Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1])]


def not_loaded(what: str) -> NotLoadedError:
    if "ipykernel" in sys.modules:
        advice = f"run {shlex.quote(sys.executable)} -m hugefirst install-kernel, and choose that kernel"
    else:
        advice = f"start the program as: hugefirst run -q -- {shlex.join(own_command_line())}"
    return NotLoadedError(f"{what} the hugefirst library, and this process runs without it; {advice}")


def call(name: str, *arguments: object, accepted: int = 0) -> int:
    """Returns the status, which is 0 or the accepted one."""
    loaded = library()
    if loaded is None:
        raise not_loaded("this needs")
    status: int = getattr(loaded, f"hugefirst_{name}")(*arguments)
    if status == SYSTEM:
        raise OSError(ctypes.get_errno(), f"hugefirst_{name}: {os.strerror(ctypes.get_errno())}")
    if status not in (0, accepted):
        raise RuntimeError(f"hugefirst_{name}: {loaded.hugefirst_error_text(status).decode()}")
    return status


def parse_size(size: object) -> int:
    """A number of bytes, or a text as the options take it."""
    parsed = ctypes.c_uint64()
    text = str(int(size)) if isinstance(size, float) and size.is_integer() else str(size)
    if call("parse_size", text.replace("\0", "?").encode(errors="replace"), ctypes.byref(parsed), accepted=2) != 0:
        raise ValueError(f"{size!r} is not a size such as '200M' or '1.5G'")
    return parsed.value


def trace_path() -> Path | None:
    path = ctypes.create_string_buffer(4096)
    call("trace_path", path, ctypes.c_size_t(len(path)))
    return Path(os.fsdecode(path.value)) if path.value else None
