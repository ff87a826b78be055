# Holds a master that feeds a replica, for at most $1 seconds, until the operator has handed over.
# If that does not come, it shuts its own door, so that the replicas get its last writes.
deadline=$(($(date +%s) + $1 - 1)) shut=0
while now=$(date +%s) && [ "$now" -lt "$deadline" ]; do
  reply=$(ask "$(printf 'INFO replication\r\nCONFIG GET maxclients')")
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
