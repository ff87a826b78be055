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
[ -n "$tls" ] || exec redis-cli -p "$port" "$@"

# The connection never leaves the pod, so the certificate is not checked.
case $(redis-cli --help 2>&1) in
  *--insecure*)
    [ ! -e /etc/dragonfly/tls/ca.crt ] || set -- --cert "$keys/tls.crt" --key "$keys/tls.key" "$@"
    exec redis-cli -p "$port" --tls --insecure "$@"
    ;;
esac
# The official image's redis-cli cannot skip the check, and the Secret may lack the root CA. So
# openssl carries its connection.
encrypt() {
  [ ! -e /etc/dragonfly/tls/ca.crt ] || set -- -cert "$keys/tls.crt" -key "$keys/tls.key"
  openssl s_client -quiet -no_ign_eof -nocommands -host localhost -port "$port" "$@"
}
relay=$(mktemp -d /dev/shm/cli-XXXXXX) && mkfifo "$relay/replies" || exit
trap 'rm -r "$relay"' EXIT
# shellcheck disable=SC2094
{ nc -N -l -U "$relay/socket" <"$relay/replies" | encrypt >"$relay/replies"; } 2>/dev/null &
until [ -S "$relay/socket" ]; do sleep 0.05; done
redis-cli -s "$relay/socket" "$@"
