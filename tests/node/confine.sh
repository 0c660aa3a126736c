#!/usr/bin/env bash
# Runs once inside the node's new namespaces. $1 is the folder for all that the node writes.
set -euo pipefail
cd "$1"

mount -t proc proc /proc
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for hierarchy in $(findmnt --submounts --list --noheadings --output TARGET /sys/fs/cgroup); do
  mount -o remount,bind,ro "$hierarchy"
done

mount -t tmpfs tmpfs /run
for folder in /var/lib /var/log; do
  mkdir -p "private$folder"
  mount --bind "private$folder" "$folder"
done
echo "nameserver $ADDRESS" >private/resolv.conf
printf '127.0.0.1 localhost\n%s %s\n' "$ADDRESS" "$NAME" >private/hosts
for file in resolv.conf hosts; do
  mount --bind "private/$file" "/etc/$file"
done
mount --make-rshared /
hostname "$NAME"

# There is no uplink, and no default route.
ip link set lo up
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add "$ADDRESS/24" dev cni0
ip link set cni0 up
ip route add "$SERVICES" dev cni0
echo 1 >/proc/sys/net/ipv4/ip_forward
