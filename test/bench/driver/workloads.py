"""The programs on which allocators are compared."""
import random
from dataclasses import dataclass
from pathlib import Path

from measure import MICRO, ROOT, WORKLOADS, Words

PYTHON = "/usr/bin/python3"
DICT_JSON = ["PYTHONMALLOC=malloc", PYTHON, str(WORKLOADS / "dict_json.py")]


@dataclass
class Workload:
    name: str
    command: Words
    warm_mib: int = 384  # A little more than its peak.
    unit: str = "s"  # Any other is that of the program's own metric.
    runs_cold: bool = False


def write_inputs(folder: Path) -> None:
    chance = random.Random(1)
    words = [f"{chance.getrandbits(4 * chance.randint(3, 9)):x}" for _ in range(20_000)]
    lines = [" ".join(chance.choices(words, k=6)) + "\n" for _ in range(600_000)]
    (folder / "long.txt").write_text("".join(lines))
    (folder / "short.txt").write_text("".join(lines[:40_000]))
    (folder / "picture.ppm").write_bytes(b"P6 4000 3000 255\n" + chance.randbytes(4000 * 3000 * 3))


def all_workloads(folder: Path) -> list[Workload]:
    long_text, short_text, picture = (str(folder / name) for name in ("long.txt", "short.txt", "picture.ppm"))
    return [
        Workload("churn", [MICRO, "churn", "200"], runs_cold=True),
        Workload("grow", [MICRO, "grow"], 1664, runs_cold=True),
        Workload("Octave", ["octave-cli", "--norc", "--no-history", str(WORKLOADS / "heat.m")], runs_cold=True),
        Workload("R", ["Rscript", str(WORKLOADS / "vec.R")], 768, runs_cold=True),
        Workload("PyTorch", [PYTHON, str(WORKLOADS / "resnet.py")], 768),
        Workload("small1", [MICRO, "small1", "20000000"], 0, "ns"),
        Workload("small2", [MICRO, "small2", "20000000"], 0, "ns"),
        Workload("handoff", [MICRO, "handoff", "4000000"], 0, "ns"),
        Workload("table", [MICRO, "table"], 1152),
        Workload("map", [MICRO, "map"]),
        Workload("sparse", [MICRO, "sparse"], 1152),
        Workload("crowd30", [MICRO, "crowd", "30"], unit="µs"),
        Workload("crowd300", [MICRO, "crowd", "300"], 1664, "µs"),
        Workload("NumPy", [PYTHON, str(WORKLOADS / "np.py")]),
        Workload("Python", DICT_JSON),
        Workload("SQLite", ["sqlite3", ":memory:", f".read '{WORKLOADS / 'memory.sql'}'"]),
        Workload("xz", ["xz", "-6", "-c", short_text]),
        Workload("zstd", ["zstd", "-6", "--long", "-c", long_text]),
        Workload("sort", ["LC_ALL=C", "sort", long_text]),
        Workload("g++", ["g++", "-O2", "-std=c++20", f"-I{ROOT}", "-S", "-o", "-", str(ROOT / "core/size.cpp")]),
        Workload("ffmpeg", "ffmpeg -v error -f lavfi -i testsrc2=s=1920x1080:d=3 -c:v mpeg4 -f md5 -".split()),
        Workload("libvips", ["vips", "gaussblur", picture, ".ppm[strip]", "3"]),
        Workload("start-up", [MICRO, "spawn"], 0, "µs"),
    ]
