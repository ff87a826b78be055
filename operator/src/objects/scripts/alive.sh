# Passes when the server replies at all: a pod that is loading must not be killed.
case $(printf 'PING\r\nQUIT\r\n' | nc -w 12 localhost 9999) in
  *PONG* | *LOADING*) exit 0 ;;
esac
exit 1
