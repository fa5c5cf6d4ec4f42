"""A job with stages, whose objects, large blocks and late leak come from different lines. Or three such workers."""
import ctypes
import subprocess
import sys
import time

MIB = 1 << 20
kept = []


def load():
    return [str(i) for i in range(700_000)], ctypes.create_string_buffer(2 * MIB)


def enrich():
    wide = bytearray(b"x") * (24 * MIB)
    time.sleep(0.3)
    return len(wide)


def remember():
    kept.append(bytearray(b"x") * (2 * MIB))


def stages():
    data = load()
    enrich()
    del data
    start = time.monotonic()
    for step in range(1, 11):
        remember()
        time.sleep(max(start + 0.08 * step - time.monotonic(), 0))


if sys.argv[1] == "job":
    for worker in [subprocess.Popen([sys.executable, "-B", __file__, name]) for name in ("brief", "left", "right")]:
        worker.wait()
elif sys.argv[1] == "brief":
    ctypes.CDLL(None).malloc(8 * MIB)
else:
    stages()
