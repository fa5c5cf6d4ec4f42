"""NVIDIA's driver answers lookups with no GPU. Under the preload, each answer for a name that we export is ours."""
import ctypes
import itertools
import sys
from pathlib import Path

VERSIONS = [11030, 11080, 12000, 12020, 12030, 12050, 12080, 12090, 13000, 13010, 13020]

process = ctypes.CDLL(None)
resolve = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
symbols = [word for word in Path(sys.argv[1]).read_text().split() if word.startswith("cu")]
ours = {ctypes.cast(getattr(process, symbol, None) or 0, ctypes.c_void_p).value for symbol in symbols}
answers = 0
for name, version, flags in itertools.product({symbol.split("_")[0] for symbol in symbols}, VERSIONS, (1, 2)):
    found = ctypes.c_void_p()
    if resolve(name.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags), None) == 0 and found.value:
        answers += 1
        assert found.value in ours or not hasattr(process, "hugefirst_version"), (name, version, flags)
assert answers > 1000
print(f"{answers:,} lookups, which all lead to us")
