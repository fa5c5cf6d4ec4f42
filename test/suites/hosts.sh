#!/usr/bin/env bash
# Usage: hosts.sh HUGEFIRST [PYTHON_WITH_TORCH]
# Jobs on two nodes, each with its own network, host name, process IDs and temporary folder. They are namespaces inside
# one that has no other network, and they end with the script.
set -euo pipefail
if [[ ! -v HOSTS_WORK ]]; then
  unshare --net --mount --pid --fork true 2>/dev/null || { echo "Several hosts are skipped: they need root and namespaces." && exit; }
  HOSTS_WORK=$(mktemp -d -p /var/tmp)
  trap 'rm -rf "$HOSTS_WORK"' EXIT
  HOSTS_WORK=$HOSTS_WORK unshare --net --mount --pid --fork --mount-proc --kill-child "$0" "$@"
  exit
fi
hugefirst=$1 python=${2-}
cd "$HOSTS_WORK"
ip link set lo up
ip link add hub type bridge
ip address add 10.9.0.100/24 dev hub
ip link set hub up

fail() {
  echo "FAILED: $1" >&2
  tail -n 40 ./*.out >&2
  exit 1
}

# eventually COMMAND...
eventually() {
  local end=$((SECONDS + 90))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || fail "$*"
    sleep 0.1
  done
}

# on ADDRESS COMMAND, as with ssh.
cat >on <<'SHELL'
#!/bin/sh
node=$(cat "$HOSTS_WORK/node${1##*.}.pid")
shift
exec nsenter --target "$node" --net --mount --uts --pid --ipc --wd="$HOSTS_WORK" sh -c "$*"
SHELL
chmod +x on

# boot NUMBER
boot() {
  rm -f "up$1"
  unshare --net --mount --uts --pid --ipc --fork --mount-proc --kill-child sh -c \
    "hostname n$1; mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm; touch up$1; exec sleep infinity" 2>/dev/null &
  disown
  eventually test -e "up$1"
  pgrep --parent $! >"node$1.pid"
  ip link add "cable$!" master hub up type veth peer name eth0 netns "$(<"node$1.pid")"
  ./on "10.9.0.$1" "ip link set lo up; ip address add 10.9.0.$1/24 dev eth0; ip link set eth0 up"
}

# holds FOLDER CONDITION. It is Python, about the report r, its processes p, and the MiB n of its nodes by name.
holds() {
  "$hugefirst" report --json "$1" 2>/dev/null | /usr/bin/python3 -c "import json, sys; r = json.load(sys.stdin); p = r['processes']
n = {each['hostname']: each['peak_bytes'] >> 20 for each in r['resident']['nodes'] if each['is_measured']}
sys.exit(not ($2))"
}

# has_summaries FILE
has_summaries() {
  [[ $(grep -c 'ranks: 2 of 4' "$1") == 2 && $(grep -o 'job peak on node n.' "$1" | sort | tr -dc 12) == 12 ]] ||
    fail "each node prints its own summary in $1"
}

cat >window.c <<'C'
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char** argv) {
  MPI_Comm node;
  MPI_Win window;
  MPI_Aint size;
  int rank, unit;
  char* shared;
  MPI_Init(&argc, &argv);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_rank(node, &rank);
  MPI_Win_allocate_shared(rank == 0 ? 128 << 20 : 0, 1, MPI_INFO_NULL, node, &shared, &window);
  MPI_Win_shared_query(window, 0, &size, &unit, &shared);
  memset(shared, 1, size);
  MPI_Barrier(MPI_COMM_WORLD);
  puts("holding");
  fflush(stdout);
  sleep(atoi(argv[1]));
  return MPI_Finalize();
}
C
mpicc -g -o window window.c

# mpi NAME SECONDS
mpi() {
  mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent "$PWD/on" --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 \
    --mca btl self,vader,tcp -x TMPDIR=/tmp -H 10.9.0.1:2,10.9.0.2:2 -n 4 \
    "$hugefirst" run --stats "$1-stats/" --trace "$1-traces" -- ./window "$2" >"$1.out" 2>&1
}
all_hold() { [[ $(grep -c holding "$1") == 4 ]]; }
counts_once="sorted(n) == ['n1', 'n2'] and all(128 <= mib < 160 for mib in n.values())"

boot 1
boot 2
mpi killed 600 &
launcher=$!
eventually all_hold killed.out
eventually holds killed-traces "$counts_once"
eventually holds killed-stats "$counts_once"
kill -KILL "$(<node2.pid)"
# mpirun ends the other node's ranks, and then may wait for its dead daemons for ever.
has_no_ranks() { ! pgrep --runstates D,R,S -x 'hugefirst|window'; }
eventually has_no_ranks
pkill -KILL -x mpirun || true
! wait "$launcher" || fail 'mpirun notices a dead node'
holds killed-stats "$counts_once and [e['ending'] for e in p if e['hostname'] == 'n2'] == ['unfinished'] * 2" || fail 'a killed node leaves its statistics'
holds killed-traces "$counts_once and any('on n2' in line and 'nothing saw' in line for line in r['opening'])" || fail 'a killed node is named'
echo "A node that is killed leaves its figures, and the report names its ranks."

boot 2
mpi killed 1
has_summaries killed.out
for folder in killed-stats killed-traces; do
  holds "$folder" "$counts_once and [e['ending'] for e in p] == ['exited'] * 4" || fail "the next job has $folder to itself"
done
echo "The next Open MPI job has a summary for each node, with its shared window counted once."

[[ $python ]] || exit 0
cat >train.py <<'PYTHON'
import time, torch, torch.distributed as group
group.init_process_group("gloo")
weights = torch.ones((8 + 32 * (group.get_rank() // 2)) << 20)
group.all_reduce(weights[:10])
time.sleep(2)
group.destroy_process_group()
PYTHON
printf '127.0.0.1 localhost\n10.9.0.1 n1\n10.9.0.2 n2\n' >hosts
for node in 1 2; do
  ./on "10.9.0.$node" "mount --bind hosts /etc/hosts; GLOO_SOCKET_IFNAME=eth0 '$python' -m torch.distributed.run --nnodes 2 \
    --nproc_per_node 2 --node_rank $((node - 1)) --master_addr n1 --no_python '$hugefirst' run --stats torch/ -- '$python' train.py" \
    >>torch.out 2>&1 &
done
wait
has_summaries torch.out
holds torch "len(r['resident']['ranks']) == 4 and 220 < n['n2'] - n['n1'] < 290" || fail 'the report has both nodes of torchrun'
echo "So does torchrun."
