#!/usr/bin/env bash
# Usage: postgres_reads.sh FOLDER
# A read-only pgbench of 32 connections on 1.5 GiB of data, which stay in the folder. Prints the server's page tables in
# KiB, and the transactions a second. Only the server has the preload.
set -euo pipefail
preload=${LD_PRELOAD-}
unset LD_PRELOAD
binaries=$(realpath "$(dirname "$0")/../../../build/conda/postgresql/bin")
cd "$1"
# It refuses to run as root.
as_owner=()
if ((EUID == 0)); then
  chown nobody .
  as_owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres

# start PRELOAD
start() {
  "${as_owner[@]}" env LD_PRELOAD="$1" "$binaries/postgres" -D data -k "$PWD" -c listen_addresses= -c fsync=off \
    -c shared_buffers=2GB 2>log &
  server=$!
  until "$binaries/pg_isready" -q; do sleep 0.1; done
}
stop() { kill -INT "$server" && wait "$server"; }

if [[ ! -d data ]]; then
  "${as_owner[@]}" "$binaries/initdb" --no-sync --auth trust --username bench data >/dev/null
  start ''
  "$binaries/pgbench" -iqs 100 2>/dev/null
  "$binaries/psql" -qc 'create extension pg_prewarm'
  stop
fi
start "$preload"
"$binaries/psql" -qtc "select pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey')" >/dev/null
(sleep 7 && pgrep -P "$server" | xargs -I{} cat /proc/{}/status | awk '/VmPTE/ {sum += $2} END {print sum}') &
"$binaries/pgbench" -nS -M prepared -c 32 -T 8 | awk '/^tps/ {print $3}'
stop
