#!/usr/bin/env bash
# Usage: redis_fill.sh FOLDER. Fills a server, reads from it, and ends it.
set -euo pipefail
socket=$1/redis.socket
# Debian's redis-server is a link to this program. Redis refuses huge pages unless it is told not to.
(exec -a redis-server redis-check-rdb --port 0 --unixsocket "$socket" --dir "$1" --save '' --disable-thp no \
  --enable-debug-command local >/dev/null) &
until redis-cli -s "$socket" ping &>/dev/null; do sleep 0.01; done
redis-cli -s "$socket" debug populate 1500000 key 200
redis-benchmark -s "$socket" -q -n 300000 -r 1000000 -P 64 -t get >/dev/null
redis-cli -s "$socket" shutdown nosave
wait
