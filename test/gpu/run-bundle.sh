#!/usr/bin/env bash
# Usage: run [scenarios] [frameworks] [speed]
# Checks hugefirst against this machine's own driver. With no argument it runs all three parts.
set -uo pipefail
cd "$(dirname "$0")" || exit
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$PWD/needs
status=0

scenarios() { test/gpu_scenarios; }

# Each framework that is installed must print the same with the preload as without, and have its allocations counted.
frameworks() {
  local framework policy expected got result=0 statistics
  statistics=$(mktemp)
  for framework in torch torch-expandable jax cupy; do
    if ! python3 -c "import ${framework%-*}" 2>/dev/null; then
      echo "skipped $framework: it is not installed"
      continue
    fi
    expected=$(python3 frameworks.py "$framework") || result=1
    for policy in auto huge_first huge_only normal_only huge_first_p2p huge_only_p2p normal_only_p2p; do
      if got=$(bin/hugefirst run -q --policy "$policy" --stats "$statistics" -- python3 frameworks.py "$framework") &&
        [[ $got == "$expected" ]] &&
        python3 -c 'import json, sys; sys.exit(json.load(sys.stdin)["device"]["allocations"] == 0)' <"$statistics"; then
        echo "ok      $framework [$policy]"
      else
        echo "FAILED  $framework [$policy]: $got, against $expected"
        result=1
      fi
    done
  done
  rm -f "$statistics"
  return "$result"
}

speed() {
  local program result=0
  for program in test/device_pairs test/thrust_loop test/pinned_speed; do
    [[ -x $program ]] || continue
    echo "$program, the driver alone:"
    "$program" || result=1
    echo "$program, with hugefirst:"
    bin/hugefirst run -q --settle pin -- "$program" || result=1
  done
  echo "test/loader:"
  bin/hugefirst run -q -- test/loader || result=1
  return "$result"
}

bin/hugefirst doctor
(($#)) || set -- scenarios frameworks speed
for part in "$@"; do
  case $part in
    scenarios) scenarios ;;
    frameworks) frameworks ;;
    speed) speed ;;
    *) echo "There is no part named $part." >&2 && false ;;
  esac || status=1
done
exit "$status"
