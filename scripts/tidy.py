"""Usage: tidy.py [--apart] [FILE...]

Runs clang-tidy, for scripts/lint, on all that build/ compiles, or on the units that hold the given files.

clang-tidy spends four seconds on the standard headers of each unit, and far less on our code. So the library's files
are read a folder at a time, unless --apart is given. Joined files may clash in their file-local names, so a group that
has findings is divided, and only the findings in a file that was read alone count.
"""
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
# A smaller budget for each function takes the analyser a quarter of the time.
BUDGET = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=20000"]
# The commands are GCC's, and with -Werror each flag that clang lacks would be an error. Its -Wconversion is wider.
GCC_ONLY = ["-Wno-unknown-warning-option", "-Wno-unknown-attributes", "-Wno-ignored-optimization-argument",
            "-Wno-sign-conversion"]


def flags_of_units() -> dict[Path, list[str]]:
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if unit.suffix == ".S" or unit.name.startswith("cmake_pch"):
            continue
        words = shlex.split(entry["command"])
        words = words[1:words.index("-o")]
        # clang cannot read GCC's precompiled headers, whose flags come last.
        units[unit] = words[:words.index("-Winvalid-pch")] if "-Winvalid-pch" in words else words
    # The stand-in for the CUDA sources borrows a neighbour's command.
    units.setdefault(ROOT / "shim/no_cuda.cpp", units[ROOT / "shim/start.cpp"])
    return units


def sources_of(unit: Path) -> list[Path]:
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall(r'#include "(.*)"', unit.read_text())]


def tidy(units: list[Path], flags: list[str]) -> str:
    sources = [source for unit in units for source in sources_of(unit)]
    main = sources[0]
    if len(sources) > 1:
        # The static analyser reads included sources only under this name.
        main = BUILD / "lint" / ("UnifiedSource-" + "-".join(units[0].relative_to(ROOT).parts))
        main.write_text("".join(f'#include "{source}"\n' for source in sources))
    config = ROOT / ("test/.clang-tidy" if units[0].is_relative_to(BUILD / "test") else ".clang-tidy")
    command = ["clang-tidy-14", "--quiet", f"--config-file={config}", str(main), "--", *flags, *BUDGET, *GCC_ONLY]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=BUILD)
    return "" if result.returncode == 0 else result.stdout or f"clang-tidy failed on {main}\n"


def findings_in(units: list[Path], flags: list[str]) -> str:
    findings = tidy(units, flags)
    if not findings or len(units) == 1:
        return findings
    blamed = [unit for unit in units if re.search(rf"^{re.escape(str(unit))}:\d+:\d+: error", findings, re.MULTILINE)]
    if len(blamed) in (0, len(units)):
        blamed = units[::2]
    return findings_in(blamed, flags) + findings_in([unit for unit in units if unit not in blamed], flags)


def main() -> int:
    wanted = [name for name in sys.argv[1:] if name != "--apart"]
    flags = flags_of_units()
    groups: dict[tuple[str, ...], list[Path]] = {}
    for unit in flags:
        if wanted and not any(name in str(source) for name in wanted for source in sources_of(unit)):
            continue
        is_alone = "--apart" in sys.argv or unit.suffix != ".cpp" or unit.name == "no_cuda.cpp"
        key = str(unit) if is_alone else unit.relative_to(ROOT).parts[0]
        groups.setdefault((key, *flags[unit]), []).append(unit)
    (BUILD / "lint").mkdir(exist_ok=True)
    # The largest go first, so that none of them is left to run alone at the end.
    ordered = sorted(groups.values(), key=lambda units: -sum(len(sources_of(unit)) for unit in units))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda units: findings_in(units, flags[units[0]]), ordered))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
