#!/bin/sh
# A guest's first process. It runs /job, says how that ended, and turns the guest off.
/bin/busybox --install -s /bin
export PATH=/build/bin:/usr/bin:/bin ALLOW_SYSTEM_CHANGES=1 LD_LIBRARY_PATH=/build/fake-cuda
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo '+memory +cpuset +hugetlb' >/sys/fs/cgroup/cgroup.subtree_control
ln -s /proc/self/fd /dev/fd
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cd /tmp || exit
echo "Linux $(uname -r -m)"
sh /job
echo "The job ended with status $?."
poweroff -f
