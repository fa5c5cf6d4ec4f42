"""A small deterministic GPU job for each framework. The result goes to standard output, the time to standard error."""

import os
import sys
import time


def with_torch() -> float:
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    model = torch.nn.Sequential(torch.nn.Linear(1024, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(300):
        batch = torch.rand(256 + step, 1024).pin_memory().cuda(non_blocking=True)
        loss = (model(batch) - batch.mean(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 50:
            torch.cuda.empty_cache()
    return float(loss)


def with_expandable_segments() -> float:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return with_torch()


def with_jax() -> float:
    import jax.numpy as jnp

    return float(sum(int(jnp.sort(jnp.arange(size * 100_000) * 7919 % 1009)[size]) + size for size in range(1, 6)))


def with_cupy() -> float:
    import cupy

    cupy.cuda.set_allocator(None)  # Every array is then a cudaMalloc.
    return float(sum(int(cupy.sort(cupy.arange(size * 10_000) * 7919 % 1009).sum()) for size in range(1, 100)))


if __name__ == "__main__":
    jobs = {"torch": with_torch, "torch-expandable": with_expandable_segments, "jax": with_jax, "cupy": with_cupy}
    start = time.perf_counter()
    print(repr(jobs[sys.argv[1]]()))
    print(f"{sys.argv[1]}: {time.perf_counter() - start:.2f} s", file=sys.stderr)
