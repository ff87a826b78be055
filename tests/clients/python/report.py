"""The lines that the benchmark reads."""

import os
import time
from collections.abc import Callable

from redis import RedisError, ResponseError

PAUSE = 0.1


def say(line: str) -> None:
    # One write keeps the lines of threads apart, and gets past Celery's capture of stdout.
    os.write(1, f"{line}\n".encode())


def is_reply(error: BaseException | None) -> bool:
    if error is None:
        return False
    # Some replies are raised as a ConnectionError with a code, and Celery wraps them all.
    has_code = isinstance(error, RedisError) and error.status_code is not None
    return has_code or isinstance(error, ResponseError) or is_reply(error.__cause__)


def failed(role: str, error: BaseException) -> None:
    say(f"{role} {'reply' if is_reply(error) else 'error'} {str(error)!r}")


def repeat(role: str, step: Callable[[], object], pause: float = PAUSE) -> None:
    """A step that gives nothing has only waited."""
    while True:
        try:
            if step():
                say(f"{role} ok")
            time.sleep(pause)
        except Exception as error:
            failed(role, error)
            time.sleep(PAUSE)
