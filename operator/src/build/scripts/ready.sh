# Passes when the door is open and the data is loaded. It waits for that through one probe period,
# so the pod turns Ready at once although the probe, which costs CPU, runs rarely.
# A loading server ignores QUIT, so each try is short. DBSIZE needs every thread.
tries=50
while [ "$tries" -gt 0 ]; do
  reply=$(ask "$(printf 'CONFIG GET maxclients\r\nDBSIZE\r\nPING')" 1)
  case $reply in
    *maxclients??\$1??0*) ;;
    *maxclients*+PONG*) exit 0 ;;
    '') ! is_locked_out || exit 0 ;;
  esac
  tries=$((tries - 1))
  sleep 0.2
done
echo "loading, or not yet opened by the operator"
exit 1
