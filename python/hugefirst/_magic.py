"""%%hugefirst, and the names and texts of cells for any trace of the kernel."""
from __future__ import annotations

import ast
import atexit
import contextlib
import json
import linecache
import os
import re
import shlex
import sys
import traceback
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError

from ._command import report
from ._library import is_loaded, not_loaded, trace_path
from ._recorder import Recorder, added_variables


class Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._recorder: Recorder | None = None

    def _name_of(self, path: str) -> str | None:
        """As in a traceback. The public format_code_name reads the same table, and IPython 8.5 lacks it."""
        number = self._shell.compile._filename_map.get(path)
        return None if number is None else f"Cell In[{number}]"

    def _write_names(self, folder: Path) -> None:
        cells = {path: {"name": name, "lines": linecache.getlines(path)}
                 for path in list(linecache.cache) if (name := self._name_of(path))}
        # As private as the traces, and whole when a report reads it.
        part = folder / f"cells-{os.getpid()}.part"
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8",
                  errors="replace") as file:
            json.dump({"format": 1, "cells": cells}, file, ensure_ascii=False)
        part.replace(part.with_suffix(".names"))

    def name_for_trace(self, *_: object) -> None:
        """For a trace that someone else has asked for, whose folder may have gone."""
        path = trace_path()
        if path is not None:
            with contextlib.suppress(OSError):
                self._write_names(path.parent)

    def _compile(self, cell: str, number: int) -> tuple[Any, Any]:
        """The statements, and the last expression. The lines keep their numbers, with the magic as the first."""
        blank_lines = cell[:len(cell) - len(cell.lstrip())].count("\n")
        source = "\n" * (1 + blank_lines) + self._shell.transform_cell(cell)
        path = self._shell.compile.cache(source, number)
        tree = self._shell.transform_ast(self._shell.compile.ast_parse(source, filename=path))
        last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        return self._shell.compile(tree, path, "exec"), last and self._shell.compile(ast.Expression(last), path, "eval")

    def run(self, line: str, cell: str) -> Any:
        """Runs the cell, and shows which lines held its memory. Takes the options of hugefirst report."""
        if not is_loaded():
            raise UsageError(str(not_loaded("%%hugefirst needs")))
        options = shlex.split(line)
        if "--html" in options and not any(word.startswith(("-o", "--output")) for word in options):
            raise UsageError("a page needs a file: %%hugefirst -o report.html")
        names = (self._name_of(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
        name = next(filter(None, names), "Cell In[0]")
        statements, last = self._compile(cell, int(re.sub(r"\D", "", name) or 0))
        if self._recorder is None:
            self._recorder = Recorder()
            atexit.register(self._recorder.close)
        recorder, region = self._recorder, None
        try:
            with added_variables(recorder.environment()), recorder.record(name) as region:
                exec(statements, self._shell.user_global_ns, self._shell.user_ns)
                return eval(last, self._shell.user_global_ns, self._shell.user_ns) if last else None
        finally:
            if region is not None and recorder.own_trace is not None:
                self._write_names(recorder.own_trace.parent)
                shown = report(recorder.traces(), f"--region={region.name}", *options)
                print(shown.stdout, end="")
                print(shown.stderr, end="", file=sys.stderr)


def add_to(shell: Any) -> None:
    cells = Cells(shell)
    shell.register_magic_function(cells.run, "cell", "hugefirst")
    if is_loaded():
        shell.events.register("post_run_cell", cells.name_for_trace)
