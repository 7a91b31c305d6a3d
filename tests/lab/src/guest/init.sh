#!/bin/busybox sh
# shellcheck shell=sh
# The guest's first process. It runs each script that arrives on the control link, and answers with a line that holds
# the exit status and the length of the output, and then the output.
set -e

if [ "$1" = answer ]; then
  cd "$(mktemp -d)"
  cat >script
  status=0
  sh -e script </dev/null >output 2>&1 || status=$?
  echo "$status $(wc -c <output)"
  exec cat output
fi

/bin/busybox mkdir -p /dev /proc /sbin /sys
/bin/busybox --install -s /bin
ln -s /bin/busybox /sbin/modprobe
export PATH=/usr/local/bin:/usr/sbin:/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
ln -s /proc/self/fd/0 /dev/stdin
mount -t tmpfs run /run
mount --make-rshared /
modprobe -a virtio_pci virtio_net tun
ip link set lo up
ip link set eth1 name control
ip link set control up
ip address add 192.168.0.2/30 dev control
exec nc -ll -p 23 -e /init answer
