"""Uses PyTorch's CUDA allocators, with no kernel. It prints what it saw as JSON."""
import json
import sys
import time

import hugefirst
import torch

MIB = 1 << 20


def tensors(count: int, mib: int) -> list[object]:
    return [torch.empty(mib * MIB, dtype=torch.uint8, device="cuda") for _ in range(count)]


def load_weights() -> list[object]:
    return tensors(100, 3)


def scratch() -> list[object]:
    return tensors(200, 3)


def keep_outputs() -> list[object]:
    return tensors(250, 2)  # These lie in the segments that scratch() made.


def counts() -> list[int]:
    return [torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]]


def is_refused(mib: int) -> bool:
    try:
        tensors(1, mib)
    except torch.OutOfMemoryError:
        return True
    return False


def shares_segments() -> dict[str, object]:
    held = [load_weights()]
    scratch()
    held.append(keep_outputs())
    return {"counts": counts(), "most": torch.cuda.max_memory_allocated()}


def does_everything() -> dict[str, object]:
    seen = shares_segments()
    for length in (1000, 300_000, 1 << 20):
        batch = torch.arange(length).pin_memory()
        seen[f"round trip of {length}"] = [batch.is_pinned(), torch.equal(batch.cuda().cpu(), batch)]
    torch.cuda.empty_cache()
    seen["emptied"] = counts()
    held: list[object] = []
    try:
        while True:
            held += tensors(1, 34)
    except torch.OutOfMemoryError:
        seen["fitted"] = len(held)
    held.clear()
    seen["recovers"] = not is_refused(torch.cuda.mem_get_info()[1] // MIB - 100)
    return seen


def fragments() -> bool:
    held = tensors(400, 5)
    del held[::2]
    return is_refused(100)


def outgrows() -> bool:
    held = load_weights()
    return is_refused(1900) and bool(held)


def passes_its_fraction() -> bool:
    torch.cuda.set_per_process_memory_fraction(0.1)
    return is_refused(500)


def has_regions() -> list[list[int]]:
    """The second finds the first one's segments in the reserve."""
    changes = []
    for _ in range(2):
        with hugefirst.region("step") as step:
            held = tensors(50, 2)
            tensors(100, 2)
        changes.append([size // MIB for size in step.gpus[0]])
        del held
    return changes


def churns() -> int:
    """Nanoseconds for a tensor and its release, at best."""
    best = 10**9
    for _ in range(40):
        start = time.perf_counter_ns()
        for _ in range(2000):
            torch.empty(1000, device="cuda")
        best = min(best, (time.perf_counter_ns() - start) // 2000)
    return best


print(json.dumps(globals()[sys.argv[1]]()))
