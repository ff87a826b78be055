# Runs in the pod: PORT, "tls" or nothing, a file with the password or nothing, then redis-cli's words.
port=$1 tls=$2 file=$3 keys=/etc/dragonfly-tls
shift 3
if [ -n "$file" ]; then
  # The dot keeps a last newline.
  password=$(cat "$file" && echo .)
  rm -f "$file"
  export REDISCLI_AUTH="${password%.}"
elif [ "$port" != 9999 ] && [ -n "${DFLY_requirepass:-}" ]; then
  export REDISCLI_AUTH="$DFLY_requirepass"
fi
if [ -n "$tls" ]; then
  [ ! -e /etc/dragonfly/tls/ca.crt ] || set -- --cert "$keys/tls.crt" --key "$keys/tls.key" "$@"
  authority=$keys/ca.crt
  [ -e "$authority" ] || authority=$keys/tls.crt
  # The connection never leaves the pod. Before 6.2, redis-cli cannot skip the check.
  case $(redis-cli --help 2>&1) in
    *--insecure*) set -- --tls --insecure "$@" ;;
    *) set -- --tls --cacert "$authority" "$@" ;;
  esac
fi
exec redis-cli -p "$port" "$@"
