"""NVIDIA's own Python bindings allocate, copy and free on the test driver."""
import ctypes

from cuda.bindings import driver


def checked(answer: tuple[object, ...]) -> object:
    assert answer[0] == driver.CUresult.CUDA_SUCCESS, answer[0]
    return answer[-1]


checked(driver.cuInit(0))
checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))))
data = bytes(range(256)) * 16384
for _ in range(100):
    back = bytearray(len(data))
    block = checked(driver.cuMemAlloc(len(data)))
    checked(driver.cuMemcpyHtoD(block, data, len(data)))
    checked(driver.cuMemcpyDtoH(back, block, len(data)))
    checked(driver.cuMemFree(block))
    assert back == data
checked(driver.cuMemFreeHost(checked(driver.cuMemHostAlloc(len(data), 0))))

is_preloaded = hasattr(ctypes.CDLL(None), "hugefirst_version")
assert ctypes.CDLL("libcuda.so.1").fake_cuda_calls(b"cuMemAlloc_v2") == (1 if is_preloaded else 100)
