#!/bin/sh
# Starts the lab's server as the official image does: flags alone mean the server, and root hands
# the working directory to 999 and becomes that user, with no other group.
set -e
case ${1:--} in
  -*) set -- dragonfly --logtostderr --version_check=false "$@" ;;
esac
[ "$1" = dragonfly ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
  chown -R 999 .
  exec setpriv --reuid=999 --regid=999 --clear-groups -- "$0" "$@"
fi
umask 0077

# With cgroup v1 the server reads its limits only if cpu and cpuacct are mounted together. Where
# they are not, this gives it the maxmemory and threads that it would derive. Arguments still win.
if grep -q '^[0-9]*:cpu:' /proc/self/cgroup; then
  read -r limit </sys/fs/cgroup/memory/memory.limit_in_bytes
  [ "$limit" -gt $((1 << 50)) ] || export DFLY_maxmemory="${DFLY_maxmemory:-$((limit * 4 / 5))}"
  read -r quota </sys/fs/cgroup/cpu/cpu.cfs_quota_us
  [ "$quota" -lt 0 ] || export DFLY_proactor_threads="${DFLY_proactor_threads:-$(((quota + 99999) / 100000))}"
fi
exec "$@"
