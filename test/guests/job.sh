#!/bin/sh
# Usage: job.sh quick|whole|stalls
# What a guest runs.
failures=0
thp=/sys/kernel/mm/transparent_hugepage
try() { "$@" || failures=$((failures + 1)); }

# Under the command, with Debian's Python and numactl.
# shellcheck disable=SC2317
traces_python() {
  printf 'def fill():\n    return bytearray(b"x") * (64 << 20)\nkept = fill()\n' >job.py
  numactl --membind=1 hugefirst run --trace traces -- python3.11 -S job.py 2>summary &&
    hugefirst report traces >findings && grep -q '100% on 1' summary && grep -q 'fill.*job.py:2' findings &&
    echo 'ok      Python is traced under numactl' && return
  echo 'FAILED  Python is traced under numactl' && cat summary findings && return 1
}

if [ "$1" = stalls ]; then
  # The pool takes most of the memory, so that the rest is soon fragmented.
  echo 3200 >/proc/sys/vm/nr_hugepages
  echo 0 >/proc/sys/vm/compaction_proactiveness
  for policy in off huge_first auto off huge_first auto; do
    printf '%-11s' $policy
    try /build/test/stalls fragment hugefirst run --quiet --policy $policy -- /build/test/stalls serve
  done
  exit "$failures"
fi

if [ ! -d /sys/devices/system/node/node1 ]; then
  # With larger normal pages, huge_only needs this size, and has no transparent pages for pinned blocks at all.
  programs='host gpu'
  if [ "$(cat $thp/hpage_pmd_size)" != 2097152 ]; then
    programs=host
    echo madvise >$thp/hugepages-2048kB/enabled
  fi
  for program in $programs; do
    try "/build/test/${program}_scenarios" --list >listed
    try grep -vxFf /slow.txt listed >names
    try xargs "/build/test/${program}_scenarios" <names
  done
  try /build/test/command_tests --warn NoTests 'the whole malloc family*,stacks are walked*,a stack is never*,each process image*,a sudden end*'
  exit "$failures"
fi

try traces_python
if [ "$1" = whole ]; then
  try /build/test/machine_scenarios
  try /build/test/gpu_scenarios 'nodes_*' 'sizes_*'
elif [ "$(uname -m)" = x86_64 ]; then
  try /build/test/machine_scenarios 'nodes_*' 'scarce_*' 'sizes_*gibibytes*'
else
  try /build/test/machine_scenarios 'sizes_2_*' 'sizes_auto_*' 'sizes_giving_*' 'sizes_only_*'
fi
exit "$failures"
