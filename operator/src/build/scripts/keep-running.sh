# keep_running FUNCTION: runs it in the background, and again whenever it ends, as when it is killed
# for memory. kubelet watches only the server.
keep_running() {
  while :; do
    ("$1")
    echo "$1 has ended with status $?, and is started again" >/proc/1/fd/2
    sleep 1
  done </dev/null >/dev/null 2>&1 &
}
