# Passes when the server replies at all: a pod that is loading must not be killed. PING would
# pass with a thread stuck.
case $(ask DBSIZE 12) in
  *:[0-9]* | *LOADING*) exit 0 ;;
esac
is_locked_out
