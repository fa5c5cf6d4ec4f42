"""Fails on an include that points to a later folder, and on a cycle of includes. See docs/design.md."""
import graphlib
import re
import sys
from pathlib import Path

HOST = [f"host/{room}"
        for room in "common density pages small medium shared mappings background large calls malloc".split()]
CLI = [f"cli/{room}" for room in "common job launch statistics trace report run attach top doctor tune".split()]
LAYERS = ["include", "core", "os", "runtime", "trace", *HOST, "host", "gpu", "gpu/cuda", "hooks", "shim"]

# What each folder may include, beside itself.
ALLOWED = {layer: order[:index] for order in (LAYERS, [*LAYERS[:3], *CLI, "cli"]) for index, layer in enumerate(order)}
ALLOWED["hooks/plugins"] = LAYERS[:1]


def folder_of(path: Path) -> str | None:
    return next((parent.as_posix() for parent in path.parents if parent.as_posix() in ALLOWED), None)


def includes_of(root: Path, source: Path) -> list[Path]:
    """The project's own files, found as the compiler would find them."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (root / source).read_text(), re.MULTILINE)
    found = (next((place / name for place in (root / source.parent, root, root / "include")
                   if (place / name).is_file()), None) for name in names)
    return [path.resolve().relative_to(root) for path in found if path is not None]


def problems(root: Path) -> list[str]:
    found = []
    # A header and its source are one node, so that two files that call each other are a cycle.
    graph: dict[Path, set[Path]] = {}
    for source in sorted({path.relative_to(root) for folder in ALLOWED for path in (root / folder).rglob("*")
                          if path.suffix in (".cpp", ".hpp", ".c", ".h", ".S")}):
        own, node = str(folder_of(source)), source.with_suffix("")
        for header in includes_of(root, source):
            if folder_of(header) not in (own, *ALLOWED[own]):
                found.append(f"{source} includes {header}, but {own}/ may use only: {', '.join(ALLOWED[own])}")
            if header.with_suffix("") != node:
                graph.setdefault(node, set()).add(header.with_suffix(""))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append("a cycle of includes: " + " -> ".join(map(str, reversed(error.args[1]))))
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]).resolve())) or None)
