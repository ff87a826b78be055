# Saves a snapshot with every write that the master has acknowledged by now. $1 is "shared" when all
# pods save to one place. A pod that cannot vouch for its data saves nothing, and does not fail:
# Velero would leave it out of the backup, and a restore picks the newest snapshot anyway.
field() { ask 'INFO replication' | awk -F: -v name="$1" '$1 == name { sub(/\r$/, ""); print substr($0, length(name) + 2) }'; }
# The server leaves its files in the page cache, where a volume snapshot would miss them.
sync_snapshots() {
  dir=$(setting dir)
  case $dir in *://*) ;; *) sync -f "${dir:-.}" ;; esac
}
save() {
  # A loading server would leave the connection open.
  case $(ask PING 1 "$1") in -LOADING*) exit 0 ;; esac
  while :; do
    reply=$(ask SAVE 86400 "$1")
    case $reply in
      +OK*) sync_snapshots; exit ;;
      *held-by-operator*) exit 0 ;;
      # That one began too early.
      *SAVING*) sleep 1 ;;
      *) echo "SAVE failed: $reply" >&2 && exit 1 ;;
    esac
  done
}
master=$(field master_host)
[ -n "$master" ] && [ "$(field master_port)" = 9999 ] || save localhost
# Velero copies a shared claim once, along with whichever pod comes first.
[ "$1" != shared ] || save "$master"
target=$(ask 'DFLY REPLICAOFFSET' 2 "$master" | awk '/^:/ { sum += substr($0, 2); seen = 1 } END { if (seen) printf "%.0f", sum }')
tries=100
while [ -n "$target" ] && [ "$tries" -gt 0 ]; do
  offset=$(field slave_repl_offset)
  [ "${offset:--1}" -lt "$target" ] || save localhost
  tries=$((tries - 1))
  sleep 0.1
done
