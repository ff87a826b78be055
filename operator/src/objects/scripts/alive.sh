# Passes when the server replies at all: a pod that is loading must not be killed.
case $(ask PING 12) in
  *PONG* | *LOADING*) exit 0 ;;
esac
is_locked_out
