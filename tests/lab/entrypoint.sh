#!/bin/sh
# Starts the lab's server. As in the official image, flags alone mean the server.
case ${1:--} in
  -*) exec dragonfly --logtostderr --version_check=false "$@" ;;
  *) exec "$@" ;;
esac
