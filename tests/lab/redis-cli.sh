#!/bin/sh
# valkey-cli without --insecure, which the official image's redis-cli 6.0 lacks.
case " $* " in
  " --help ") valkey-cli --help 2>&1 | grep -v -e --insecure ;;
  *" --insecure "*) echo "redis-cli: unknown option --insecure" >&2 && exit 1 ;;
  *) exec valkey-cli "$@" ;;
esac
