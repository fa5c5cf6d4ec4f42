#!/usr/bin/env bash
# Checks that the library's sources compile for aarch64, with the commands of build/. It links and runs nothing, so it
# needs neither a second jemalloc nor an emulator: scripts/package and scripts/guests do the rest.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

[[ $(uname -m) == x86_64 ]] || exit 0
install_packages g++-aarch64-linux-gnu
build default hugefirst_library
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$root/build"

# The cross compiler gets a precompiled header of its own, and takes zstd.h from the system.
compiler='aarch64-linux-gnu-g++ -idirafter /usr/include'
ninja -t commands hugefirst_library | grep -E ' -c [^ ]*\.(cpp|S)$' |
  sed -E "s|^[^ ]+|$compiler|; s| -MD .* -c | -c |; s|/x86_64\.S$|/aarch64.S|; s| -Winvalid-pch -include [^ ]+| -include $work/all.hpp|" |
  sed -E "/\.cpp$/s|$| -fsyntax-only|; /\.S$/s|$| -o $work/\$\$.o|" >"$work/commands"
grep -q 'aarch64\.S' "$work/commands"
grep -s "^#include" CMakeFiles/hugefirst_parts.dir/cmake_pch.hxx >"$work/all.hpp" || true
sh -c "$(grep -m 1 -F " -c $root/runtime/" "$work/commands" | sed -E "s| -include [^ ]+||; s| -c .*| -x c++-header $work/all.hpp|")"
xargs -d '\n' -n 1 -P "$(nproc)" sh -c <"$work/commands"
echo "The library compiles for aarch64."
