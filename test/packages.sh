#!/usr/bin/env bash
# Usage: test/packages.sh [--quick|x86_64]
# Uses each kind of package from outside the checkout, as its users would. --quick tries only what cmake --install
# makes, and x86_64 leaves the other architecture out.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

install_packages git:git man-db:man
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$root/examples" .

# expect PATTERN COMMAND...
expect() {
  local output
  output=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$output" && return
  printf 'FAILED: %s\nexpected %s in:\n%s\n' "${*:2}" "$1" "$output" >&2
  exit 1
}

main_job() {
  local hugefirst=$1/bin/hugefirst
  expect "^ok +library +$1/lib/libhugefirst.so" "$hugefirst" doctor
  expect 'asked for huge pages +[1-9]' "$hugefirst" run --policy huge_first --hooks 'fail nth=999999999' --trace t -- dd if=/dev/zero of=/dev/null bs=8M count=1
  expect '8\.?[0-9]* MiB' "$hugefirst" report t
  expect 'SYNOPSIS' man -l "$1"/share/man/man1/hugefirst.1*
  rm -r t
}

# plugin_project NAME [ARGUMENTS of cmake]
plugin_project() {
  cmake -S examples/plugin_project -B "$1" -G Ninja --log-level=WARNING "${@:2}" >/dev/null
  ninja -C "$1" --quiet
  expect . "$1/explicit_policy"
}

build default hugefirst_library hugefirst_command hooks/plugins/all
cmake --install "$root/build" --prefix "$work/first place" >/dev/null
mv "first place" "second place"
prefix="$work/second place"
main_job "$prefix"

plugin_project found -DCMAKE_PREFIX_PATH="$prefix"
expect '^ran$' "$prefix/bin/hugefirst" run -q --hooks found/libguard_bytes.so -- echo ran
eval "cc -shared -fPIC -o by_pkg_config.so examples/guard_bytes.c $(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags hugefirst)"
[[ $("$prefix/bin/hugefirst" run -q --hooks ./by_pkg_config.so -- echo ran 2>&1) == ran ]]

[[ ${1-} != --quick ]] || { echo "The installed tree works." && exit; }

install_packages environment-modules lintian:lintian rpmlint:rpmlint
"$root/scripts/package" "$@"
packages=$root/build/packages

# check_package PREFIX. With its debug symbols installed there too.
check_package() {
  local id
  main_job "$1"
  expect ' t .*hf.*redirect_libc_allocator| t .*hf.*start_now' nm "$1/lib/libhugefirst.so"
  id=$(readelf -n "$1/lib/libhugefirst.so" 2>/dev/null | awk '/Build ID/ {print $3}')
  expect '\.debug_line' readelf -SW "$1/lib/debug/.build-id/${id:0:2}/${id:2}.debug"
}

mkdir tarball rpm
for package in "$packages"/*_"$(dpkg --print-architecture)".deb; do dpkg-deb -x "$package" deb; done
check_package "$work/deb/usr"
for package in "$packages"/*-"$(uname -m)".tar.gz; do tar -xzf "$package" -C tarball --strip-components=1; done
check_package "$work/tarball"
rpm --install --nodeps --dbpath "$work/rpm-database" --prefix "$work/rpm" "$packages"/*."$(uname -m)".rpm 2>/dev/null
check_package "$work/rpm"

lintian --allow-root --fail-on error,warning "$packages"/*_"$(dpkg --print-architecture)".deb
rpmlint --strict --config "$root/packaging/rpmlint.toml" "$packages"/*."$(uname -m)".rpm

# check_python PREFIX
check_python() {
  printf 'import pytest\n@pytest.mark.memory_limit("5M")\ndef test_it():\n    bytearray(9 << 20)\n' >test_limit.py
  expect "^ok +library +$1/lib/libhugefirst.so" "$1/bin/python" -m hugefirst doctor
  expect '^9$' "$1/bin/hugefirst" run -q --hooks 'fail nth=999999999' -- "$1/bin/python" -c \
    $'import hugefirst\nwith hugefirst.region("load") as load: bytearray(9 << 20)\nprint(load.peak_bytes >> 20)'
  expect 'its memory_limit is 5.0 MiB' sh -c "'$1/bin/python' -m pytest -p no:cacheprovider test_limit.py; [ \$? = 1 ]"
}

if command -v micromamba >/dev/null; then
  conda_environment oldest-python python=3.9 pip pytest
  "$root/build/conda/oldest-python/bin/python" -m venv --system-site-packages from-wheel
  from-wheel/bin/pip install -q --no-index "$packages"/*_"$(uname -m)".whl
  check_python "$work/from-wheel"
fi

# With no network where this user may give it up, and an npm and a node that fail.
tar -xzf "$packages"/*-source.tar.gz --one-top-level=archive --strip-components=1
mkdir no-node && ln -s /bin/false no-node/npm && ln -s /bin/false no-node/node
offline=(env "PATH=$work/no-node:$PATH")
! unshare --map-root-user --net true 2>/dev/null || offline=(unshare --map-root-user --net "${offline[@]}")
"${offline[@]}" cmake -S archive -B archive/build -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_UNITY_BUILD=ON -DHUGEFIRST_TESTS=OFF >/dev/null
"${offline[@]}" ninja -C archive/build --quiet
cmake --install archive/build --prefix "$work/from-archive" >/dev/null
main_job "$work/from-archive"

# shellcheck disable=SC2016
with_module='source /usr/share/modules/init/bash && module use "$0" && module load "$1" && eval "$2"'
expect "^$work/tarball/bin/hugefirst" bash -c "$with_module" "$work/tarball/share/modulefiles" hugefirst 'command -v hugefirst'
expect 'policy +auto' bash -c "$with_module" "$work/rpm/share/modulefiles" hugefirst-auto 'HUGEFIRST_STATS=1 /bin/true'

# Under QEMU's user mode, which says nothing about pages, on the loader and libraries of glibc 2.28.
check_aarch64() {
  local package tree system=$root/build/conda/portable-aarch64/aarch64-conda-linux-gnu/sysroot
  mkdir -p arm/{tarball,conda}
  for package in "$packages"/*_arm64.deb; do dpkg-deb -x "$package" arm/deb; done
  for package in "$packages"/*-aarch64.tar.gz; do tar -xzf "$package" -C arm/tarball --strip-components=1; done
  rpm --install --nodeps --ignorearch --dbpath "$work/arm/database" --prefix "$work/arm/rpm" "$packages"/*.aarch64.rpm 2>/dev/null
  for package in "$packages"/*-aarch64_0.tar.bz2; do tar -xjf "$package" -C arm/conda; done
  for tree in "$work"/arm/{deb/usr,tarball,rpm,conda}; do
    expect 'allocations +[1-9]' qemu-aarch64 -L "$system" -E "LD_PRELOAD=$tree/lib/libhugefirst.so" -E HUGEFIRST_STATS=1 \
      -E "HUGEFIRST_TRACE=$tree/t" -E HUGEFIRST_TRACE_SAMPLE=0 -E 'HUGEFIRST_HOOKS=fail nth=999999999' "$system/usr/bin/iconv" --list
    expect 'iconv.* events' qemu-aarch64 -L "$system" "$tree/bin/hugefirst" report "$tree/t"
    expect '\.debug$' find "$tree/lib/debug" -type f
  done
}

if [[ $(uname -m) == x86_64 ]] && command -v micromamba >/dev/null; then
  [[ $* == x86_64 ]] || check_aarch64
  micromamba create -q -y --offline -r "$work/mamba" -p "$work/conda" "$packages"/*-x86_64_0.tar.bz2 >/dev/null
  check_package "$work/conda"
  # The real loader of 2.28 refuses a binary that needs a later version, and here it finds no library but glibc's.
  choose_glibc 2.28
  old=("$root/build/conda/glibc/ld-linux-x86-64.so.2" --inhibit-cache --library-path "$root/build/conda/glibc")
  for binary in tarball/bin/hugefirst tarball/lib/*.so tarball/lib/hugefirst/*.so; do
    "${old[@]}" --list "$work/$binary" >needs
    ! grep -E '=> ' needs | grep -v "=> $root/build/conda/glibc/" || exit 1
    ! readelf -d "$binary" | grep -E 'RPATH|RUNPATH' || exit 1
  done
  expect '^hugefirst [0-9]' "${old[@]}" tarball/bin/hugefirst --version
  expect UTF-8 env LD_PRELOAD="$work/tarball/lib/libhugefirst.so" HUGEFIRST_POLICY=auto HUGEFIRST_TRACE="$work/old" \
    HUGEFIRST_TRACE_SAMPLE=0 "${old[@]}" "$root/build/conda/glibc/../usr/bin/iconv" --list
  expect 'libc-2\.28\.so|glibc/libc\.so' tarball/bin/hugefirst report --json old
else
  echo "The conda packages, aarch64 and glibc 2.28 are skipped: they need micromamba on x86-64." >&2
fi

# The working tree as a repository. This is also the build that users without the CUDA toolkit get.
git init -q -b main source
git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" --null -T - -c | tar -C source -x
git -C source add -A
git -C source -c user.name=test -c user.email=test@example.invalid commit -qm source
plugin_project fetched -DHUGEFIRST_GIT="file://$work/source" -DHUGEFIRST_CUDA=OFF -DHUGEFIRST_WERROR=ON -DCMAKE_UNITY_BUILD=ON \
  -DHUGEFIRST_JEMALLOC_FROM="$root/build"
[[ $(LD_PRELOAD=$work/fetched/_deps/hugefirst-build/lib/libhugefirst.so HUGEFIRST_HOOKS=fetched/libguard_bytes.so /bin/echo ran 2>&1) == ran ]]
if command -v micromamba >/dev/null; then
  # This environment has the build back end, so pip has nothing to fetch.
  "$root/build/conda/wheels/bin/python" -m venv --system-site-packages from-git
  from-git/bin/pip install -q --no-index --no-build-isolation -C "cmake.define.HUGEFIRST_JEMALLOC_FROM=$root/build" \
    "git+file://$work/source"
  check_python "$work/from-git"
fi
echo "The packages work."
