"""A handler for `make smoke` to time out."""

import time


def sleep(seconds: float) -> None:
    time.sleep(seconds)
