# Stops a master's writes when it may have been replaced: it cannot reach the API server, does not
# hear the operator, and misses a replica that could have been promoted. The operator arms this by
# naming its connection guard=REPLICAS, and it alone opens the door again. Unlike a liveness probe,
# a background process goes on while the pod terminates.
reaches_api() {
  # A mesh's proxy takes any connection, but only a TLS server answers this so.
  printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 1 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" | grep -q ' 400 '
}
# Whether the replica at this address has lost its process, and with it the data.
has_ended() {
  case $(nc -vz -w 1 "$1" 9999 2>&1) in *refused*) return 0 ;; *succeeded*) ;; *) return 1 ;; esac
  # A successor is opened before it is promoted, and a new process is shut.
  case $(ask "$(printf 'INFO replication\r\nCONFIG GET maxclients')" 1 "$1") in
    *role:master*maxclients??\$1??0*) ;;
    *) return 1 ;;
  esac
}
listen() {
  before=$links armed=$newest:$had
  eval "$(ask 'CLIENT LIST' | awk -v newest="$newest" -v had="$had" -v patience="$patience" '
    !/^id=/ || $3 !~ /:9999$/ { next }
    { id = substr($1, 4) + 0; idle = match($0, / idle=[0-9]+/) ? substr($0, RSTART + 6) + 0 : 0; listed = 1 }
    match($0, / name=repl_flow_[0-9]+/) {
      flow = substr($0, RSTART, RLENGTH); host = substr($2, 6); sub(/:[0-9]+$/, "", host); gsub(/[^0-9a-f.:]/, "", host)
      if (!linked[host]++) links = links " " host
      if (idle < 3 && !seen[flow]++) heard++
    }
    match($0, /:guard=[0-9]+ /) && id >= newest { newest = id; had = substr($0, RSTART + 7) + 0; operator = 1 + (idle < patience) }
    END { if (listed) printf "newest=%d had=%d heard=%d operator=%d links=\"%s \" pause=%d", newest, had, heard, operator, links, NR / 500
          else printf "heard=%d", had }')"
  now=$(date +%s)
  # A connection that has closed tells nothing of when it was last heard.
  [ "$operator" != 2 ] || operator_heard=$now
  [ "$armed" = "$newest:$had" ] && [ "$heard" -lt "$had" ] || ended=0
  for host in $links; do
    case $before in *" $host "*) ;; *) ended=0 ;; esac
  done
  # Each is asked once, while the address is still likely to be its own.
  for host in $before; do
    case $links in *" $host "*) ;; *) [ "$heard" -ge "$had" ] || ! has_ended "$host" || ended=$((ended + 1)) ;; esac
  done
}
is_alone() {
  listen
  [ $((heard + ended)) -lt "$had" ] || return 1
  [ "$operator" = 1 ] || { [ "$operator" = 0 ] && [ $((now - operator_heard + 3)) -ge "$patience" ]; }
}
self_fence() {
  newest=0 had=0 heard=0 ended=0 links='' operator=0 operator_heard=0 pause=0 patience=3 api_tried=0
  while sleep $((heard + ended < had ? 1 : 2)); do
    # Listing thousands of clients is dear, so then the API server is asked first.
    if [ "$pause" -gt 0 ] && reaches_api; then
      pause=$((pause - 1))
    elif is_alone && { [ "$patience" != 3 ] || ! reaches_api; } && is_alone; then
      fence
      # Its replicas have the data, and a snapshot of its own would pass for the newest.
      hold ""
      echo "self-fence: cut off, so no client is served until the operator says so" >/proc/1/fd/2
    elif [ "$had" -gt 0 ] && [ "$operator" = 2 ] && [ "$heard" -ge "$had" ] && [ "$now" -ge $((api_tried + 120)) ]; then
      # Where a policy keeps pods from the API server, missing it is no sign. Then the wait for the
      # operator must outlast a change of leader.
      api_tried=$now
      if reaches_api; then patience=3; else patience=7; fi
    fi
  done
}
keep_running self_fence
