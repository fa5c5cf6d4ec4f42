"""Named regions for Python programs. The pytest plugin and the Jupyter magic are in modules of their own."""
from __future__ import annotations

from typing import Any

from ._library import NotLoadedError, is_loaded
from ._region import Change, Region, region

__all__ = ["Change", "NotLoadedError", "Region", "is_loaded", "region"]


def load_ipython_extension(shell: Any) -> None:
    """For %load_ext hugefirst, which hugefirst's own kernel does by itself."""
    from ._magic import add_to
    add_to(shell)
