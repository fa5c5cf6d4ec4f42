"""Jobs of several processes. Each prints the MiB that it holds at its peak, by the kernel's word."""
import ctypes
import mmap
import os
import signal
import sys
import time

MIB = 1 << 20


def field(pid, file, name):
    with open(f"/proc/{pid}/{file}") as lines:
        return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(name + ":"))


def with_workers(count, work, shared_bytes=0):
    """The workers stay until the figure is printed and has been there for a moment."""
    done, told = os.pipe()
    pids = []
    for _ in range(count):
        pids.append(os.fork())
        if pids[-1] == 0:
            work()
            os.write(told, b".")
            signal.pause()
    for _ in pids:
        os.read(done, 1)
    own = sum(field(pid, "smaps_rollup", "Pss_Anon") + field(pid, "status", "VmPTE") for pid in pids + [os.getpid()])
    print((own + shared_bytes) / MIB, "ready", flush=True)
    time.sleep(float(os.environ.get("STAY", 0.6)))
    for pid in pids:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)


def fill(memory):
    for at in range(0, len(memory), 4096):
        memory[at] = 1


def make_names():
    return [f"image-{i:030d}" for i in range(600_000)]


def make_table():
    return bytearray(b"x") * (32 * MIB)


def reading():
    names, table = make_names(), make_table()
    with_workers(3, lambda: sum(map(len, names)) + table[0])


def idle():
    names = make_names()
    with_workers(3, lambda: names)


def alike():
    """Each allocates after the fork, at the same addresses."""
    kept = []
    with_workers(3, lambda: kept.append(make_table()))


def sharing():
    memory = mmap.mmap(-1, 128 * MIB)
    fill(memory)
    with_workers(8, lambda: sum(memory[::4096]), len(memory))


def remapping():
    """Its workers' resident peaks are of pages that the job has anyway."""
    descriptor = os.memfd_create("table")
    for _ in range(100):
        os.write(descriptor, bytes(MIB))
    time.sleep(0.1)

    def read():
        with mmap.mmap(descriptor, 0) as memory:
            sum(memory[::4096])

    with_workers(2, read, 100 * MIB)


def system_v():
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    segment = libc.shmget(0, 96 * MIB, 0o600)
    address = libc.shmat(segment, None, 0)
    libc.shmctl(segment, 0, None)
    with_workers(4, lambda: ctypes.memset(address, 1, 96 * MIB), 96 * MIB)


def keep_batch(descriptor):
    return mmap.mmap(descriptor, 0)


def batches():
    """No process that is left has touched them."""
    kept = []
    for _ in range(8):
        descriptor = os.memfd_create("batch")
        os.posix_fallocate(descriptor, 0, 16 * MIB)
        kept.append(keep_batch(descriptor))
    with_workers(1, lambda: None, 128 * MIB)


def unmapped():
    descriptor = os.memfd_create("spool")
    for _ in range(100):
        os.write(descriptor, bytes(MIB))
    with_workers(1, lambda: None, 100 * MIB)


def killed():
    names = make_names()
    if os.fork() == 0:
        sum(map(len, names))
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    os.wait()


def starved():
    """Its workers copy more than a limit of 200 MiB allows."""
    names = make_names()
    for _ in range(5):
        if os.fork() == 0:
            sum(map(len, names))
            time.sleep(1)
            os._exit(0)
        time.sleep(0.15)
    for _ in range(5):
        os.wait()


def crowd():
    with_workers(64, lambda: None)


globals()[sys.argv[1]]()
