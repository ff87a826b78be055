"""An application that uses redis-py."""

import socket
import sys
from threading import Thread

from redis import Redis

from report import repeat, say

host, settings, key = sys.argv[1:]

if settings == "tuned":
    client = Redis(
        host,
        socket_connect_timeout=2,
        socket_keepalive=True,
        socket_keepalive_options={
            socket.TCP_KEEPIDLE: 1,
            socket.TCP_KEEPINTVL: 1,
            socket.TCP_USER_TIMEOUT: 2500,
        },
    )
else:
    client = Redis(host)


def listen() -> None:
    with client.pubsub(ignore_subscribe_messages=True) as subscription:
        subscription.subscribe("news")
        for _ in subscription.listen():
            say("subscriber ok")


Thread(target=repeat, args=("commands", lambda: client.incr(f"{key}:count"))).start()
Thread(target=repeat, args=("blocking", lambda: client.blpop([key], 1), 0)).start()
repeat("subscriber", listen)
