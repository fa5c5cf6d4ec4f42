# shellcheck shell=bash
# Each suite prints a line for the table, and then whatever else has to be the same under every setting.
# Its argument is quick, usual or all. It runs in a scratch folder.

sources=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# shellcheck disable=SC2034
declare -A needs=([cpython]=libpython3.11-testsuite [stress-ng]=stress-ng:stress-ng [redis]=redis-tools
  [php]=php-cli:php [man]=man-db:man [jvm]=default-jdk-headless:javac [node]=nodejs:node [go]=golang-go:go [build]=make:make
  [mono]=mono-mcs:mcs [boehm]=libgc-dev [psx]='' [python-fork]=''
  [numba]=python3-numba [bindings-11]='' [bindings-13]='' [lookups]='' [ucx]='')

# What Debian lacks comes from conda-forge. Debian's libpsx signals only the threads that it saw being made.
# shellcheck disable=SC2034
declare -A conda_needs=([bindings-11]='cuda-bindings=11.8 python=3.11' [bindings-13]='cuda-bindings=13.2 python=3.11'
  [lookups]='--no-deps cuda-compat-impl' [ucx]='ucx=1.22 cuda-cudart=13 cuda-compat-impl'
  [psx]='libcap>=2.75' [python-fork]='python=3.12')
build_folder=$sources/../../build

suite_cpython() {
  local modules=(array ctypes mmap zlib)
  [[ $1 == quick ]] || modules+=(
    bigmem bytes bz2 collections csv dict exceptions fcntl fork1 gc hashlib heapq itertools json list lzma marshal
    memoryio memoryview os pickle posix pty queue re resource set sort sqlite3 ssl struct sys thread threading
    threading_local tracemalloc unicode wait4 weakref xml_etree_c)
  [[ $1 != all ]] || modules=()
  # With its objects from malloc, and then from its own mappings.
  for allocator in malloc pymalloc; do
    PYTHONMALLOC=$allocator /usr/bin/python3.11 -m test -j "$(nproc)" --timeout 900 --junit-xml results.xml "${modules[@]/#/test_}" >&2 || true
    /usr/bin/python3.11 "$sources/python_results.py" results.xml && rm results.xml || return
    [[ $1 != quick ]] || break
  done
}

suite_stress_ng() {
  local stressors=('malloc 2 --malloc-pthreads 2 --malloc-max 500 --malloc-touch' 'malloc 1 --malloc-bytes 8M --malloc-max 64' 'fork 2')
  [[ $1 == quick ]] || stressors+=('vfork 1' 'clone 1 --clone-max 64' 'pthread 1' 'bigheap 1 --bigheap-ops 4000' 'brk 1 --brk-ops 50000'
    'vm 1 --vm-bytes 128M' 'mmap 1' 'mremap 1' 'madvise 1' 'mlock 1 --mlock-ops 2000' 'tree 1' 'dynlib 1' 'context 1')
  local stressor words
  for stressor in "${stressors[@]}"; do
    read -ra words <<<"--$stressor"
    stress-ng "${words[@]}" --verify --timeout 1 >&2 || return
  done
  echo "${#stressors[@]} stressors pass with --verify"
}

suite_redis() {
  local requests=100000 cli=(redis-cli -s redis.socket) server saver
  [[ $1 != quick ]] || requests=10000
  rm -f dump.rdb
  # Debian's redis-server is a link to this program, and installing that package would start a server.
  (exec -a redis-server redis-check-rdb --port 0 --unixsocket redis.socket --dir . --save '' --enable-debug-command local >&2) &
  server=$!
  trap 'jobs -p | xargs -r kill' EXIT
  until "${cli[@]}" ping >&2; do kill -0 "$server" && sleep 0.1 || return; done
  "${cli[@]}" -r -1 -i 0.1 bgsave >&2 &
  saver=$!
  redis-benchmark -s redis.socket -q -n "$requests" -r 20000 -d 500 -P 16 -t set,get,lpush,lpop,sadd,hset,zadd >&2
  redis-benchmark -s redis.socket -q -n 40 -c 4 -r 8 -d 3000000 -t set,get >&2
  kill "$saver"
  until "${cli[@]}" info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.1; done
  local before after saves
  saves=$("${cli[@]}" info persistence | grep -c rdb_last_bgsave_status:ok)
  before=$("${cli[@]}" debug digest)
  "${cli[@]}" debug reload >&2
  after=$("${cli[@]}" debug digest)
  "${cli[@]}" shutdown nosave >&2
  wait "$server" && [[ $saves == 1 && $before == "$after" && ${#before} == 40 ]] && echo "the data survives saves under load, and a reload"
}

# PHP loads its extensions with RTLD_DEEPBIND.
suite_php() {
  echo "runs with its RTLD_DEEPBIND extensions"
  php -d ffi.enable=1 "$sources/extensions.php"
}

suite_man() {
  echo "formats a page inside its seccomp filter"
  MANWIDTH=80 man -l "$sources/../../packaging/hugefirst.1"
}

suite_jvm() {
  echo "compiles and runs threads with direct buffers"
  javac -d . "$sources/Buffers.java" && java Buffers
}

suite_node() {
  echo "runs workers, zlib and a child process"
  node "$sources/workers.js"
}

suite_go() {
  echo "builds and runs goroutines that call malloc"
  rm -f cgo && go build -o cgo "$sources/cgo.go" && ./cgo
}

suite_build() {
  local core=$sources/../../core objects=(launcher.o options.o policy.o rule.o size.o statistics_json.o summary.o text.o)
  echo "make -j4 and g++ give the same ${#objects[@]} objects"
  make -B -j4 -f /dev/null VPATH="$core" CXXFLAGS="-std=c++20 -O2 -I'$core/..' -I'$core/../include'" "${objects[@]}" >&2 && sha256sum "${objects[@]}"
}

# These two collectors stop the other threads by a signal, wherever they are, and then map memory.
suite_mono() {
  echo "collects beside threads that call malloc"
  [[ -f Churn.exe ]] || LD_PRELOAD='' mcs -out:Churn.exe "$sources/Churn.cs" >&2 || return
  timeout -s KILL 60 mono Churn.exe "$([[ $1 == quick ]] && echo 1 || echo 6)"
}

suite_boehm() {
  echo "collects beside threads that call malloc"
  [[ -f boehm ]] || LD_PRELOAD='' cc -O1 -fno-builtin -pthread -o boehm "$sources/boehm.c" -lgc >&2 || return
  timeout -s KILL 60 ./boehm "$([[ $1 == quick ]] && echo 1 || echo 6)"
}

suite_psx() {
  local prefix=$build_folder/conda/psx
  echo "drops the privileges of every thread"
  [[ -f psx ]] || LD_PRELOAD='' cc -O1 -fno-builtin -pthread -o psx "$sources/psx.c" -I"$prefix/include" -L"$prefix/lib" \
    -Wl,-rpath,"$prefix/lib" -Wl,--no-as-needed -lpsx -lcap >&2 || return
  timeout -s KILL 20 ./psx
}

suite_python_fork() {
  echo "forks with no warning about threads"
  timeout -s KILL 60 "$build_folder/conda/python-fork/bin/python" -B "$sources/python_fork.py"
}

# Many fail on the test driver, which has no compiler, modules or events. The same ones have to.
suite_numba() {
  local driver=$build_folder/fake-cuda/12
  LD_LIBRARY_PATH=$driver NUMBA_CUDA_DRIVER=$driver/libcuda.so.1 NUMBA_CACHE_DIR=$PWD \
    /usr/bin/python3 -B "$sources/numba_results.py"
}

use_bindings() {
  echo "allocates, copies and frees"
  LD_LIBRARY_PATH=$build_folder/fake-cuda "$build_folder/conda/bindings-$1/bin/python" "$sources/cuda_bindings.py"
}

suite_bindings_11() { use_bindings 11; }
suite_bindings_13() { use_bindings 13; }

suite_lookups() {
  LD_LIBRARY_PATH=$build_folder/conda/lookups/cuda-compat /usr/bin/python3 "$sources/cuda_lookups.py" "$sources/../data/exports.txt"
}

suite_ucx() {
  LD_LIBRARY_PATH=$build_folder/conda/ucx/cuda-compat:$build_folder/conda/ucx/lib /usr/bin/python3 "$sources/ucx_hooks.py"
}
