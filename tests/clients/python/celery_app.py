"""A producer and a worker that use Celery."""

import logging
import socket
import sys
import time
from multiprocessing import Process

from celery import Celery

from report import failed, repeat, say

host, settings, key = sys.argv[1:]

app = Celery(broker=f"redis://{host}")
app.conf.task_default_queue = key
flags = ["--concurrency=1", f"--hostname={key}"]

if settings == "tuned":
    app.conf.broker_transport_options = {
        "socket_connect_timeout": 2,
        "socket_keepalive": True,
        "socket_keepalive_options": {
            socket.TCP_KEEPIDLE: 1,
            socket.TCP_KEEPINTVL: 1,
            socket.TCP_USER_TIMEOUT: 2500,
        },
    }
    # A heartbeat would start the kernel's timeout anew, and mingling takes a second.
    flags += ["--without-heartbeat", "--without-gossip", "--without-mingle"]


@app.task(name="work")
def work() -> None:
    say("worker ok")


class Failures(logging.Handler):
    """A worker only logs its errors. A failed acknowledgement and its own end are critical."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            failed("worker", record.exc_info[1])


Process(target=repeat, args=("producer", work.delay)).start()
logging.getLogger("celery.worker").addHandler(Failures(logging.CRITICAL))
# A broken connection can end the worker. Its pod would then be restarted.
while True:
    worker = Process(target=app.worker_main, args=(["--quiet", "worker", *flags],))
    worker.start()
    worker.join()
    time.sleep(1)
