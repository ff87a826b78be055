"""An application that uses redis-py's cluster client."""

import socket
import sys

from redis import RedisCluster

from report import repeat

host, settings, key = sys.argv[1:]

if settings == "tuned":
    client = RedisCluster(
        host,
        dynamic_startup_nodes=False,
        socket_connect_timeout=2,
        socket_keepalive=True,
        socket_keepalive_options={
            socket.TCP_KEEPIDLE: 1,
            socket.TCP_KEEPINTVL: 1,
            socket.TCP_USER_TIMEOUT: 2500,
        },
    )
else:
    client = RedisCluster(host)

repeat("commands", lambda: [client.incr(f"{{{tag}}}{key}") for tag in "abcd"])
