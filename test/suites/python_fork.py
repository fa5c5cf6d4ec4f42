"""Python 3.12 warns at fork if the kernel counts more than one thread. This program starts none."""
import mmap
import os
import sys
import time
import warnings


def count_warnings() -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(5):
            child = os.fork()
            if child == 0:
                os._exit(0)
            os.waitpid(child, 0)
            time.sleep(0.005)
    return len(caught)


def main() -> int:
    counts = {"at the start": count_warnings()}
    kept: list[object] = [b"x" * (64 << 20), bytes(64 << 20)]
    counts["after large blocks"] = count_warnings()
    kept.append(mmap.mmap(-1, 64 << 20, flags=mmap.MAP_PRIVATE))
    kept.append([str(number) for number in range(300_000)])
    counts["after a mapping and many objects"] = count_warnings()
    for when, count in counts.items():
        print(f"{count} warnings {when}")
    return int(any(counts.values()))


if __name__ == "__main__":
    sys.exit(main())
