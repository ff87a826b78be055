# talk SECONDS HOST: a connection to an admin port, logged in if this pod's needs that.
talk() {
  log_in() { printf 'AUTH %s\r\n' "${DFLY_requirepass:-}" && cat; }
  case ${ADMIN_PORT_NEEDS:-} in
    '') nc -w "$1" "$2" 9999 ;;
    password) log_in | nc -w "$1" "$2" 9999 ;;
    tls)
      log_in | timeout "$1" openssl s_client -quiet -host "$2" -port 9999 \
        -cert /etc/dragonfly-tls/tls.crt -key /etc/dragonfly-tls/tls.key 2>/dev/null
      ;;
  esac
}
# ask COMMANDS [SECONDS [HOST]]
ask() {
  reply=$(printf '%s\r\nQUIT\r\n' "$1" | talk "${2:-2}" "${3:-localhost}")
  [ -z "${ADMIN_PORT_NEEDS:-}" ] || reply=${reply#+OK??}
  printf '%s\n' "$reply"
}
