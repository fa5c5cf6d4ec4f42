"""Usage: leaky_server.py BUILD REQUESTS. Finds the leak in a running Gunicorn, and again after ten times the load."""
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
LIMIT = MIB
LEAK_PER_REQUEST = 1000 + 100  # With the object and its place in the list.
CLIENTS = 4


def load(listener: socket.socket, requests: int) -> None:
    def client(_: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", listener.getsockname()[1], timeout=120)
        for _ in range(requests // CLIENTS):
            connection.request("GET", "/")
            connection.getresponse().read()
        connection.close()

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


def look(build: Path, folder: Path, server: int, requests: int) -> tuple[float, int, list[str]]:
    """Prints a row, and returns the worker's memory without the leak, the report's events, and what is wrong."""
    worker = Path(f"/proc/{server}/task/{server}/children").read_text().split()[0]
    resident = int(Path(f"/proc/{worker}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    files = sorted(folder.glob(f"*-{worker}-*"))
    disk = sum(file.stat().st_size for file in files)
    start = time.monotonic()
    report = json.loads(subprocess.check_output([build / "bin/hugefirst", "report", "--json", files[0]]))
    seconds = time.monotonic() - start
    growing = report["host"]["sites"]["growing"]
    leader = growing[0]["frames"][0]["function"] if growing else "nothing"
    rest = (resident - requests * LEAK_PER_REQUEST) / MIB
    print(f"| {requests:,} | {disk / MIB:.2f} | {rest:.1f} | {seconds:.2f} | {leader} |")
    checks = {f"the trace takes {disk} bytes": disk <= LIMIT,
              f"{leader} leads what keeps growing": leader.startswith("remember_session "),
              "the trace has ended": report["processes"][0]["is_running"]}
    return rest, report["events"], [problem for problem, holds in checks.items() if not holds]


def main(build: Path, requests: int) -> list[str]:
    print("| requests | trace, MiB | server without the leak, MiB | report, s | what keeps growing |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        settings = {"LD_PRELOAD": str(build / "lib/libhugefirst.so"), "HUGEFIRST_POLICY": "off",
                    "HUGEFIRST_TRACE": folder, "HUGEFIRST_TRACE_LIMIT": str(LIMIT), "HUGEFIRST_TRACE_SAMPLE": "16K"}
        command = [sys.executable, "-B", "-m", "gunicorn", "--threads=4", "--log-level=warning",
                   f"--bind=fd://{listener.fileno()}", f"--chdir={Path(__file__).parent}", "leaky_app"]
        with subprocess.Popen(command, env=os.environ | settings, pass_fds=[listener.fileno()]) as server:
            try:
                load(listener, requests)
                early_memory, early_events, problems = look(build, Path(folder), server.pid, requests)
                load(listener, 9 * requests)
                memory, events, more = look(build, Path(folder), server.pid, 10 * requests)
            finally:
                server.terminate()
    if memory > early_memory + 10:
        more.append("the server has grown by more than its leak")
    # They decide how long the report takes. A full trace has between a half and the whole of its limit.
    if events > 4 * early_events:
        more.append(f"the report reads {events} events, after {early_events}")
    return problems + more


if __name__ == "__main__":
    sys.exit("\n".join(main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))) or 0)
