import numpy as np
from multiprocessing import get_context, shared_memory
def total(name):
    segment = shared_memory.SharedMemory(name)
    print(np.ndarray(segment.size // 8, np.float64, segment.buf).sum())
segment = shared_memory.SharedMemory(create=True, size=1 << 30)
array = np.ndarray(segment.size // 8, np.float64, segment.buf)
for at in range(0, len(array), 1 << 16): array[at:at + (1 << 16)] = np.arange(1 << 16)
worker = get_context("fork").Process(target=total, args=(segment.name,))
worker.start(), worker.join()
segment.unlink()
