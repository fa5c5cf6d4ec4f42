#!/usr/bin/env bash
# Usage: slurm.sh HUGEFIRST quick|usual|all
# Jobs on a Slurm of one node, which listens only on the loopback, lives in a temporary folder and ends with the script.
# It checks no credentials, so run it where no stranger has an account.
set -euo pipefail
hugefirst=$1 size=$2
work=$(mktemp -d)
cd "$work"
export SLURM_CONF=$work/slurm.conf

finish() {
  scancel --quiet --signal=KILL --full --user "$(id -un)" 2>/dev/null || true
  jobs -p | xargs -r kill
  wait
  rm -rf "$work"
}
trap finish EXIT

read -r controller_port node_port < <(/usr/bin/python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(each.getsockname()[1] for each in sockets))')
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
StateSaveLocation=$work
SlurmdSpoolDir=$work
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=5
JobAcctGatherParams=OverMemoryKill
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=256 RealMemory=16000
PartitionName=all Nodes=node Default=YES DefMemPerCPU=60
CONF
# They go by their own names, which Debian gives them only when it installs them.
for name in slurmctld slurmd slurmstepd; do ln -s "$(command -v "$name-wlm")" "$name"; done
./slurmctld -D >controller.log 2>&1 &
"$work/slurmd" -D -N node -d "$work/slurmstepd" >node.log 2>&1 &

fail() {
  echo "FAILED: $1" >&2
  tail -n 25 ./*.log ./*.out >&2
  exit 1
}

# eventually COMMAND...
eventually() {
  local end=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end && $(jobs -rp | wc -l) == 2)) || fail "$*"
    sleep 0.2
  done
}

# holds FOLDER CONDITION. It is Python, about the report r and its processes p.
holds() {
  "$hugefirst" report --json "$1" | /usr/bin/python3 -c "import json, sys; r = json.load(sys.stdin); p = r['processes']; sys.exit(not ($2))"
}

is_idle() { [[ $(sinfo -h -o %t) == idle ]]; }

cat >hold.py <<'PYTHON'
import os, sys, time
held = bytearray(b"x") * (int(sys.argv[1 + int(os.environ["SLURM_PROCID"])]) << 20)
print("holding", flush=True)
time.sleep(600)
PYTHON

# submit NAME MIB_OF_RANK_0 MIB_OF_RANK_1 [OPTIONS of sbatch]. Prints the job's ID.
submit() {
  sbatch --parsable -n 2 --mem 500M -o "$1.out" "${@:4}" --wrap "srun '$hugefirst' run --stats $1-%j/ -- /usr/bin/python3 hold.py $2 $3"
}
both_hold() { [[ $(grep -c holding "$1.out") == 2 ]]; }

eventually is_idle
[[ $size == quick ]] || late=$(submit late 40 120 --time 1)

job=$(submit cancelled 40 120)
eventually both_hold cancelled
scancel "$job"
eventually grep 'ranks: 2 of 2' cancelled.out
grep -q 'rank 1 on .*python3 was ended by SIGTERM' cancelled.out || fail 'the message names the rank'
holds "cancelled-$job" "len(p) == 2 and p[0]['job_id'] == $job and p[0]['step_id'] == 0 and
  120 << 20 < r['resident']['ranks'][1]['peak_bytes'] < 150 << 20" || fail 'a cancelled job leaves its statistics'
echo "A cancelled job leaves its statistics."

# Slurm kills every process of the step at once.
job=$(submit greedy 40 600)
sbatch --quiet --array 1-3 -o 'array-%a.out' --wrap "'$hugefirst' run --stats array.json --trace traces-%a -- /bin/true"
eventually grep -i 'exceeded.*memory' greedy.out
eventually holds "greedy-$job" "r['resident']['ranks'][-1]['rank'] == 1 and r['resident']['peak_bytes'] > 400 << 20"
"$hugefirst" report "greedy-$job" | grep -m 1 'did not exit' | grep -q 'rank 1,' || fail 'the report names the rank'
echo "So does one that is killed for memory."

three_files() { [[ $(cat array*.json | grep array_task_id | sort -u | wc -l) == 3 ]]; }
eventually three_files
eventually holds traces-2 "p[0]['array_task_id'] == 2"
echo "The tasks of an array keep their own files."

if [[ $size != quick ]]; then
  eventually grep 'DUE TO TIME LIMIT' late.out
  eventually holds "late-$late" "[each.get('cause') for each in p] == ['SIGTERM'] * 2"
  echo "A job that times out leaves its statistics."
fi

eventually is_idle
mkdir many
(cd many && srun -n 256 "$hugefirst" run -- /bin/true) 2>many.out
[[ $(grep -c 'fall-backs' many.out) == 1 && $(grep -c 'ranks: 256 of 256' many.out) == 1 ]] || fail '256 ranks give one summary'
[[ $(stat -c %W many) == 0 || $(stat -c %w many) == $(stat -c %y many) ]] || fail 'one node writes nothing to the working directory'
echo "256 ranks give one summary, and write nothing to the working directory."
