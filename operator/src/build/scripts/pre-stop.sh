# Holds a master that feeds a replica, for at most $1 seconds, until the operator has handed over.
# If that does not come, it shuts its own door, so that the replicas get its last writes.
# $2 is the instance's Service.
deadline=$(($(date +%s) + $1 - 1)) shut=0 silent=0
answers() { [ -n "$(printf 'DBSIZE\r\nQUIT\r\n' | timeout 3 nc -w 2 "$1" 6379 2>/dev/null)" ]; }
# A server that hangs ignores SIGTERM, and kubelet would wait out the whole grace period. If the
# Service answers while this one does not, another pod is the master, and has the data.
end_if_replaced() {
  ! answers localhost && answers "$1" && ! answers localhost || return 1
  for process in /proc/[0-9]*; do
    read -r id name _ parent _ <"$process/stat" || continue
    [ "$name $parent" != '(dragonfly) 1' ] || kill -s KILL "$id"
  done 2>/dev/null
  return 0
}
while now=$(date +%s) && [ "$now" -lt "$deadline" ]; do
  reply=$(ask "$(printf 'INFO replication\r\nCONFIG GET maxclients')")
  if [ -n "$reply" ]; then silent=0; else silent=$((silent + 1)); fi
  [ "$silent" -lt 2 ] || ! end_if_replaced "$2" || exit 0
  case $reply in
    '' | *role:master*state=online* | *role:master*state=*_sync*) ;;
    *) break ;;
  esac
  case $reply in
    *maxclients??\$1??0*) shut=$((shut + 1)) ;;
    *)
      shut=0
      [ "$now" -lt $((deadline - 3)) ] || fence >/dev/null
      ;;
  esac
  # A handover that is called off opens the door again within about a second.
  case $reply in
    *lag=[1-9]* | *state=full_sync*) [ "$shut" -lt 25 ] || break ;;
    *) [ "$shut" -lt 3 ] || break ;;
  esac
  sleep 0.1
done
# What is left of a full sync must not become the newest snapshot.
case $reply in
  *role:master* | *slave_repl_offset*) ;;
  *master_sync_in_progress*) hold "" >/dev/null ;;
esac
# With a write held by CLIENT PAUSE, the server would save only when that ends.
ask 'CLIENT UNPAUSE' 1 >/dev/null
