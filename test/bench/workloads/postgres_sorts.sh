#!/usr/bin/env bash
# A PostgreSQL of its own, on a Unix socket, whose 20 connections each sort once and then idle until standard input ends.
set -euo pipefail
preload=${LD_PRELOAD-}
unset LD_PRELOAD
binaries=$(realpath "$(dirname "$0")/../../../build/conda/postgresql/bin")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
# It refuses to run as root.
as_owner=()
if ((EUID == 0)); then
  chown nobody .
  as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi

"${as_owner[@]}" "$binaries/initdb" --no-sync --auth trust --username bench data >/dev/null
"${as_owner[@]}" env LD_PRELOAD="$preload" "$binaries/postgres" -D data -k "$folder" -c listen_addresses= -c fsync=off \
  -c work_mem=64MB 2>log &
server=$!
until "$binaries/pg_isready" -q -h "$folder" -U bench -d postgres; do sleep 0.1; done
python3 -c '
import socket, struct, sys
def ask(connection, message):
    connection.sendall(message)
    answer = b""
    while not answer.endswith(b"Z\0\0\0\5I"):
        answer += connection.recv(4096) or sys.exit(answer)
def framed(body):
    return struct.pack("!i", len(body) + 4) + body
connections = [socket.socket(socket.AF_UNIX) for _ in range(20)]
for each in connections:
    each.connect(".s.PGSQL.5432")
    ask(each, framed(b"\0\3\0\0user\0bench\0database\0postgres\0\0"))
    ask(each, b"Q" + framed(b"select count(*) from (select md5(n::text) from generate_series(1, 100000) n order by 1) s\0"))
print("metric=1", flush=True)
sys.stdin.read()'
kill -INT "$server"
wait "$server"
