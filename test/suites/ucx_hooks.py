"""UCX installs its hooks on the CUDA calls, as its registration cache has it do. No GPU is needed."""
import ctypes
import os

ALLOCATIONS_AND_FREES = 1 << 20 | 1 << 21

for library in "libcuda.so.1", "libucs.so.0":
    ctypes.CDLL(library, os.RTLD_GLOBAL)
handler = ctypes.CFUNCTYPE(None)(lambda: None)
status = ctypes.CDLL("libucm.so.0").ucm_set_event_handler(ALLOCATIONS_AND_FREES, 1000, handler, None)
ctypes.CDLL("libucm_cuda.so.0", os.RTLD_NOLOAD)
assert status == 0, status
print("patches the driver's functions")
