"""Each marked line takes a large block, in the function that it names. It runs on Python 3.8 and later."""
import asyncio
import ctypes
import mmap
import os
import threading

MIB = 1 << 20
kept = []
block = ctypes.PyDLL(None).malloc  # A bytearray might come from a mapping that is there already.


def plain():
    first = 1
    kept.append(
        block(11 * MIB * first))  # in plain


def generator():
    yield 1
    yield block(12 * MIB)  # in generator


async def coroutine():
    await asyncio.sleep(0)
    kept.append(block(13 * MIB))  # in coroutine


class Holder:
    def __init__(self):
        self.data = block(14 * MIB)  # in __init__


def without_gil():
    ctypes.CDLL(None).malloc(15 * MIB)  # in without_gil


def größe():
    kept.append(mmap.mmap(-1, 16 * MIB))  # in größe


def deep(levels):
    return list(map(deep, [levels - 1])) if levels else block(17 * MIB)  # in deep


def compare(*_):
    kept.append(block(18 * MIB))  # in compare
    return 0


def child():
    kept.append(block(19 * MIB))  # in child
    os._exit(0)


def main():
    plain()
    kept.extend(generator())
    asyncio.run(coroutine())
    for _ in range(40):  # Until the interpreter has specialised the call.
        Holder()
    thread = threading.Thread(target=without_gil)
    thread.start()
    thread.join()
    größe()
    kept.append(deep(80))
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, ctypes.CFUNCTYPE(ctypes.c_int)(compare))
    if os.fork() == 0:
        child()
    os.wait()


main()
