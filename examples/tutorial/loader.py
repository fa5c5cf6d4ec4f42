"""Four workers only read a list, and yet the job grows to several times its size."""
import multiprocessing
import os
import signal
import time


def load_names() -> list[str]:
    return [f"images/{number:040}.png" for number in range(1_000_000)]


def work() -> None:
    sum(len(name) for name in names)
    time.sleep(2)


names = load_names()
workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(4)]
for worker in workers:
    worker.start()
time.sleep(1.5)
# As the kernel would, at a memory limit.
os.kill(workers[0].pid or 0, signal.SIGKILL)
for worker in workers:
    worker.join()
