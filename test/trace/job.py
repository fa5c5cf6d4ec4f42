"""Each marked line allocates as many MiB as its mark says, under the functions that it names. Needs Python 3.8."""
import asyncio
import ctypes
import os
import threading
import zlib

MIB = 1 << 20
kept = []


def plain():
    first = 1
    kept.append(
        bytearray(11 * MIB * first))  # 11 plain


def generator():
    yield 1
    yield bytearray(12 * MIB)  # 12 generator


async def coroutine():
    await asyncio.sleep(0)
    kept.append(bytearray(13 * MIB))  # 13 coroutine


class Holder:
    def __init__(self):
        self.data = bytearray(14 * MIB)  # 14 __init__


def without_gil():
    ctypes.CDLL(None).malloc(15 * MIB)  # 15 without_gil


def größe():
    kept.append(zlib.decompress(zlib.compress(b"x"), bufsize=16 * MIB))  # 16 größe


def deep(levels):
    return list(map(deep, [levels - 1])) if levels else bytearray(17 * MIB)  # 17 deep


def compare(*_):
    kept.append(bytearray(18 * MIB))  # 18 compare
    return 0


def child():
    kept.append(bytearray(19 * MIB))  # 19 child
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
