#!/bin/sh
# Usage: job.sh quick|whole
# What a guest runs.
failures=0
try() { "$@" || failures=$((failures + 1)); }

# Under the command, with Debian's Python and numactl.
# shellcheck disable=SC2317
traces_python() {
  printf 'def fill():\n    return bytearray(b"x") * (64 << 20)\nkept = fill()\n' >job.py
  numactl --membind=1 hugefirst run --trace traces -- python3.11 -S job.py 2>summary
  hugefirst report traces >findings
  grep -q '100% on 1' summary && grep -q 'fill.*job.py:2' findings && echo 'ok      Python is traced under numactl' && return
  echo 'FAILED  Python is traced under numactl' && cat summary findings && return 1
}

try traces_python
if [ "$1" = whole ]; then
  for program in machine host gpu; do try "/build/test/${program}_scenarios"; done
  try /build/test/command_tests 'the whole malloc family*,stacks are walked*,a stack is never*,each process image*,a sudden end*'
elif [ "$(uname -m)" = x86_64 ]; then
  try /build/test/machine_scenarios 'nodes_*' 'scarce_*' 'sizes_*gibibytes*'
else
  try /build/test/machine_scenarios 'sizes_2_*' 'sizes_auto_*' 'sizes_giving_*' 'sizes_only_*'
fi
exit "$failures"
