"""python -m hugefirst install-kernel"""
from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from ._command import under_preload


def install(words: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m hugefirst install-kernel",
                                     description="Adds a Jupyter kernel that runs this Python with hugefirst.")
    parser.add_argument("--name", default="hugefirst", help="default: hugefirst")
    parser.add_argument("--display-name", help="default: Python (NAME)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--user", action="store_true", help="for all of this user's Jupyter servers; the default")
    place.add_argument("--sys-prefix", action="store_const", dest="prefix", const=sys.prefix,
                       help="only for a server in this environment")
    place.add_argument("--prefix", help="under PREFIX/share/jupyter")
    arguments = parser.parse_args(words)
    try:
        from ipykernel.kernelspec import make_ipkernel_cmd
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        sys.exit(f"hugefirst: the kernel needs ipykernel; run {sys.executable} -m pip install ipykernel")
    display_name = arguments.display_name or f"Python ({arguments.name})"
    kernel = {"argv": under_preload(make_ipkernel_cmd(extra_arguments=["--ext=hugefirst"])),
              "display_name": display_name, "language": "python", "metadata": {"debugger": True}}
    with tempfile.TemporaryDirectory() as temporary:
        # Its permissions are copied, and those of a temporary folder are its owner's alone.
        folder = Path(temporary, "kernel")
        folder.mkdir()
        (folder / "kernel.json").write_text(json.dumps(kernel, indent=1))
        try:
            installed = KernelSpecManager().install_kernel_spec(
                str(folder), arguments.name, user=arguments.prefix is None, prefix=arguments.prefix)
        except ValueError as error:
            sys.exit(f"hugefirst: {error}")
    print(f'Installed "{display_name}" in {installed}. Choose that kernel, and begin a cell with %%hugefirst.')
