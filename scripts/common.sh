# shellcheck shell=bash
# Shared by the scripts in this folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs those of the packages that are missing. NAME:COMMAND is wanted only if the command is not there.
install_packages() {
  local missing=() entry
  for entry in "$@"; do
    if [[ $entry == *:* ]]; then
      command -v "${entry#*:}" >/dev/null || missing+=("${entry%:*}")
    elif [[ $(dpkg-query -W -f '${db:Status-Status}' "$entry" 2>/dev/null) != installed ]]; then
      missing+=("$entry")
    fi
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. Going on, in the hope that these are installed: ${missing[*]}" >&2
    return 0
  fi
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=600)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing ${missing[*]}" >&2
  # An unrelated source that cannot be reached makes the update fail, and does not stop the install.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >/dev/null
}

# unpack_program PACKAGE COMMAND. Puts one command on the PATH, where installing its package would start a server.
unpack_program() {
  local folder=$root/build/tools
  PATH=$PATH:$folder/usr/bin:$folder/usr/sbin
  ! command -v "$2" >/dev/null || return 0
  mkdir -p "$folder"
  echo "Unpacking $2 into $folder" >&2
  # Later distributions give it a package of its own.
  (cd "$folder" && { apt-get -qq download "$2" 2>/dev/null || apt-get -qq download "$1"; } && dpkg-deb -x ./*.deb . && rm ./*.deb)
}

# unpack_debian ARCHITECTURE FOLDER PACKAGE... Unpacks packages of any architecture, once, without their dependencies.
# NAME/ stands for the first package on which NAME depends, as a kernel's metapackage does on the kernel.
unpack_debian() {
  local state=$root/build/apt/$1 folder=$2 names=() name
  [[ $(cat "$folder/.whole" 2>/dev/null) != "${*:3}" ]] || return 0
  local options=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$state" -o "Dir::Cache=$state"
    -o Dir::State::status=/dev/null -o APT::Sandbox::User=root)
  mkdir -p "$state/lists/partial" "$folder"
  echo "Unpacking ${*:3} for $1" >&2
  [[ -n $(find "$state/lists" -name '*Packages*' -mtime -1) ]] || apt-get "${options[@]}" update >&2 || true
  for name in "${@:3}"; do
    [[ $name != */ ]] || name=$(apt-cache "${options[@]}" depends "${name%/}" | awk '/Depends/ && !found++ {print $2}')
    names+=("$name")
  done
  (cd "$folder" && apt-get "${options[@]}" download "${names[@]}" >&2 && for name in ./*.deb; do dpkg-deb -x "$name" .; done && rm ./*.deb)
  echo "${*:3}" >"$folder/.whole"
}

# build PRESET [TARGET...]. Leaves standard output to the caller.
build() {
  local preset=$1 folder=$root/build-$1
  shift
  [[ $preset != default && $preset != release ]] || folder=$root/build
  install_packages g++ cmake:cmake ninja-build:ninja make:make patch:patch pkgconf:pkg-config libzstd-dev libcli11-dev \
    libfmt-dev nlohmann-json3-dev libdw-dev libprotozero-dev robin-map-dev libibverbs-dev catch2 libjemalloc-dev nodejs:node npm:npm
  if [[ $preset == portable ]]; then
    conda_environment portable gxx_impl_linux-64=12 sysroot_linux-64=2.28 zstd-static elfutils zlib liblzma-static bzip2
    [[ -L $root/build/conda/glibc ]] || choose_glibc 2.28
  elif [[ $preset == aarch64 ]]; then
    install_packages qemu-user:qemu-aarch64
    conda_environment portable-aarch64 gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.28
    unpack_debian arm64 "$root/build/debian/aarch64" libzstd-dev libdw-dev libelf-dev zlib1g-dev liblzma-dev libbz2-dev
  fi
  if [[ ! -f $folder/build.ninja ]]; then
    cmake -S "$root" --preset "$preset" --log-level=NOTICE ${CI:+-DHUGEFIRST_WERROR=ON} \
      ${JEMALLOC_TARBALL:+"-DHUGEFIRST_JEMALLOC_TARBALL=$(realpath -m "$JEMALLOC_TARBALL")"} >&2
  fi
  # Ninja's progress is one line on a terminal, and hundreds in a log.
  if [[ -t 2 ]]; then
    ninja -C "$folder" "$@" >&2
  else
    ninja -C "$folder" --quiet "$@" | sed '/^ninja: no work to do/d' >&2
  fi
}

# The linter, the type checker and the browser driver of the report's page.
node_packages() {
  install_packages nodejs:node npm:npm
  [[ $root/node_modules/.package-lock.json -nt $root/package-lock.json ]] ||
    npm ci --prefix "$root" --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2
}

# conda_environment NAME PACKAGE... Makes build/conda/NAME from conda-forge, once.
conda_environment() {
  local folder=$root/build/conda/$1
  [[ ! -f $folder/.whole ]] || return 0
  micromamba create -q -y -p "$folder" -c conda-forge "${@:2}" >&2
  touch "$folder/.whole"
}

# choose_glibc VERSION. The one on which the portable build's test programs run.
choose_glibc() {
  conda_environment "glibc-$1" "sysroot_linux-64=$1"
  ln -sfn "glibc-$1/x86_64-conda-linux-gnu/sysroot/lib64" "$root/build/conda/glibc"
}

# For the benchmarks and the judges of Python's frames.
# shellcheck disable=SC2034
python_job_packages=(python=3.11 polars python-duckdb pandas memray py-spy)
