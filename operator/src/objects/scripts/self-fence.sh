# Stops a master's writes when it may have been replaced: it cannot reach the API server, does not
# hear the operator, and does not hear every replica that it had. The operator arms this by naming
# its connection guard=REPLICAS, and it alone opens the door again. Unlike a liveness probe, a
# background process goes on while the pod terminates.
reaches_api() { nc -z -w 1 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT"; }
is_alone() {
  eval "$(ask 'CLIENT LIST' | awk -v newest="$newest" -v had="$had" '
    !/^id=/ || $3 !~ /:9999$/ { next }
    { id = substr($1, 4) + 0; heard = / idle=[012] /; listed = 1 }
    match($0, / name=repl_flow_[0-9]+/) && heard && !seen[substr($0, RSTART, RLENGTH)]++ { replicas++ }
    match($0, /:guard=[0-9]+ /) && id >= newest { newest = id; had = substr($0, RSTART + 7) + 0; operator = heard }
    END { printf "newest=%d had=%d alone=%d pause=%d", newest, had, (listed && !operator && replicas < had), NR / 500 }')"
  [ "$alone" = 1 ]
}
newest=0 had=0 alone=0 pause=0
while sleep 2; do
  # Listing thousands of clients is dear, so then the API server is asked first.
  if [ "$pause" -gt 0 ] && reaches_api; then
    pause=$((pause - 1))
  elif is_alone && ! reaches_api && is_alone; then
    fence
    # Its replicas have the data, and a snapshot of its own would pass for the newest.
    hold ""
    echo "self-fence: cut off, so no client is served until the operator says so" >/proc/1/fd/2
  fi
done </dev/null >/dev/null 2>&1 &
