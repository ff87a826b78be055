# Holds a master that has a synced replica until the operator has handed over. It takes at most a
# third of the grace period, because the final snapshot needs the rest.
deadline=$(($(date +%s) + 9))
while [ "$(date +%s)" -lt "$deadline" ]; do
  case $(printf 'INFO replication\r\nQUIT\r\n' | nc -w 1 localhost 9999) in
    '' | *role:master*state=online* | *role:master*state=stable_sync*) sleep 0.1 ;;
    *) break ;;
  esac
done
