"""The memory_limit mark and --memory-top. A run that has neither is left alone."""
from __future__ import annotations

import glob
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generator

import pytest

from . import _restart
from ._library import is_loaded
from ._recorder import Recorder, added_variables
from ._test_memory import Held, limit_from, size_text

Wrapper = Generator[None, Any, None]
NEEDS_CHILD = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hugefirst")
    group.addoption("--memory-top", type=int, default=0, metavar="N",
                    help="Measure every test, and list the N that held the most memory.")
    group.addoption("--hugefirst", action="store_true",
                    help="Run with the library, for memory_limit marks that the tests' own files do not show.")


def wants_library(config: pytest.Config) -> bool:
    known = config.known_args_namespace
    named = [config.invocation_params.dir / word.partition("::")[0] for word in known.file_or_dir]
    usual = [Path(path) for pattern in config.getini("testpaths")
             for path in glob.glob(os.path.join(glob.escape(str(config.rootpath)), pattern), recursive=True)]
    here = config.invocation_params.dir
    places = [place for place in named if os.path.exists(place)] or (here == config.rootpath and usual) or [here]
    return known.hugefirst or known.memory_top > 0 or \
        _restart.mentions_mark(places, config.getini("python_files"), config.getini("norecursedirs"))


# Before any conftest.py is imported, and before the output is captured.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    is_settled = os.environ.pop(_restart.RESTARTED, None) or "PYTEST_XDIST_WORKER" in os.environ or is_loaded()
    if not is_settled and wants_library(early_config):
        if _restart.is_pytest_itself():
            _restart.become_preloaded()
        early_config.stash[NEEDS_CHILD] = True
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    # Plugins that were passed as objects cannot follow into another process.
    if not config.stash.get(NEEDS_CHILD, False) or config.invocation_params.plugins:
        return None
    return _restart.run_preloaded([str(word) for word in config.invocation_params.args], config.invocation_params.dir)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "memory_limit(size, gpu=None): fail if the test holds more memory, as in '200M'")
    config.pluginmanager.register(Meter(config.getoption("memory_top")))


class Meter:
    def __init__(self, top: int) -> None:
        self._top = top
        self._recorder: Recorder | None = None
        self._cleanup = ExitStack()
        self._held: Held | None = None
        self._peaks: list[tuple[int, int, str]] = []

    # Under xdist only a worker collects. A pool's processes may start in any test, so they always record.
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if is_loaded() and (self._top > 0 or any(item.get_closest_marker("memory_limit") for item in session.items)):
            self._start()

    def _start(self) -> Recorder:
        if self._recorder is None:
            self._recorder = Recorder()
            os.register_at_fork(after_in_child=self._recorder.begin_in_child)
            self._cleanup.callback(self._recorder.close)
            self._cleanup.enter_context(added_variables(self._recorder.environment()))
        return self._recorder

    def pytest_unconfigure(self) -> None:
        self._cleanup.close()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        mark = item.get_closest_marker("memory_limit")
        if mark is None:
            return
        problem = "the hugefirst library is not loaded; run pytest --hugefirst, or hugefirst run -q -- pytest"
        try:
            if is_loaded():
                limit_from(mark.args, dict(mark.kwargs))
                return
        except ValueError as error:
            problem = str(error)
        pytest.fail(f"memory_limit: {problem}", pytrace=False)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        is_marked = item.get_closest_marker("memory_limit") is not None
        if not is_loaded() or (self._top <= 0 and not is_marked):
            yield
            return
        with self._start().record(item.name, needs_lines=is_marked) as region:
            yield
        self._held = Held(self._start(), region)

    # As if the test had raised it, so that xfail and the other plugins see an ordinary failure.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        held, mark = None, item.get_closest_marker("memory_limit")
        if call.when == "call":
            held, self._held = self._held, None
        breach = held.breach(limit_from(mark.args, dict(mark.kwargs))) if held and mark and not call.excinfo else None
        if breach is not None:
            try:
                pytest.fail(breach, pytrace=False)
            except pytest.fail.Exception:
                call.excinfo = pytest.ExceptionInfo.from_current()
        outcome = yield
        if held is not None:
            outcome.get_result().hugefirst_peaks = [held.host_bytes, held.gpu_bytes]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._top > 0 and hasattr(report, "hugefirst_peaks"):
            self._peaks.append((report.hugefirst_peaks[0], report.hugefirst_peaks[1], report.nodeid))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._top <= 0:
            return
        terminalreporter.write_sep("=", "the tests that held the most memory")
        if not is_loaded():
            terminalreporter.write_line("the hugefirst library is not loaded; run hugefirst run -q -- pytest")
        for host, gpu, test in sorted(self._peaks, key=lambda peak: -peak[0] - peak[1])[:self._top]:
            terminalreporter.write_line(f"{size_text(host + gpu):>10}  {test}" +
                                        (f"  ({size_text(gpu)} on GPUs)" if gpu else ""))
