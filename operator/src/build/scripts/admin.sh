# talk SECONDS HOST: a connection to an admin port, logged in if this pod's needs that.
talk() {
  log_in() { printf 'AUTH %s\r\n' "${DFLY_requirepass:-}" && cat; }
  case ${ADMIN_PORT_NEEDS:-} in
    '') nc -w "$1" "$2" 9999 ;;
    password) log_in | nc -w "$1" "$2" 9999 ;;
    tls)
      set -- "$1" openssl s_client -quiet -host "$2" -port 9999
      [ ! -e /etc/dragonfly/tls/ca.crt ] || set -- "$@" -cert /etc/dragonfly-tls/tls.crt -key /etc/dragonfly-tls/tls.key
      log_in | timeout "$@" 2>/dev/null
      ;;
  esac
}
# Whether the server listens, but the mounted certificate no longer gets a script in. The server
# keeps its last good one, so that is no reason to fail a probe.
is_locked_out() {
  [ "${ADMIN_PORT_NEEDS:-}" = tls ] && nc -z -w 1 localhost 9999 || return 1
  answer=$(printf 'QUIT\r\n' | talk 2 localhost)
  # GNU's timeout gives 124, and busybox's 143.
  case $? in 124 | 143) return 1 ;; esac
  [ -z "$answer" ]
}
# ask COMMANDS [SECONDS [HOST]]
ask() {
  # From v1.31 to v1.36, QUIT drops the replies that are still buffered. A long one flushes them.
  reply=$(printf '%s\r\nECHO %04096d\r\nQUIT\r\n' "$1" 0 | talk "${2:-2}" "${3:-localhost}")
  reply=${reply%\$4096??0000*}
  [ -z "${ADMIN_PORT_NEEDS:-}" ] || reply=${reply#+OK??}
  printf '%s\n' "$reply"
}
