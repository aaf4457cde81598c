"""The worker of the benchmark of `rate`."""

import os
from urllib.request import ProxyHandler, build_opener

_direct = build_opener(ProxyHandler({}))


def call_api(number: int) -> None:
    _direct.open(os.environ["API"], timeout=10).close()
