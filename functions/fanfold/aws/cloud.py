"""Everything outside the process: AWS, the clock, chance and the log. Tests replace it."""

import gc
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fanfold.contract.limits import LAMBDA_MAX_TIMEOUT
from fanfold.contract.sizes import Sizes


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Cloud:
    sizes = Sizes()

    def __init__(self) -> None:
        self._session: Any = None
        self._clients: dict[tuple[str, str], Any] = {}

    def client(self, service: str, region: str = "") -> Any:
        region = region or os.environ.get("AWS_REGION", "")
        if (service, region) not in self._clients:
            # A client is many lasting objects, and searching them for garbage slows a cold start.
            with collector_paused():
                self._clients[service, region] = self._create_client(service, region)
                if not gc.get_freeze_count():
                    # Moves them to the oldest generation, or the next collection would search them.
                    gc.freeze()
                    gc.unfreeze()
        return self._clients[service, region]

    def _create_client(self, service: str, region: str) -> Any:
        # botocore alone starts faster than boto3, which only wraps it.
        import botocore.config
        import botocore.session

        self._session = self._session or botocore.session.get_session()
        config = botocore.config.Config(
            retries={"mode": "standard", "total_max_attempts": 5},
            read_timeout=LAMBDA_MAX_TIMEOUT if service == "lambda" else 60,
        )
        return self._session.create_client(service, region_name=region or None, config=config)

    def forget_clients(self) -> None:
        """A forked process must not share its parent's connections."""
        self._clients = {}

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def chance(self) -> float:
        return random.random()

    def token(self) -> str:
        return os.urandom(16).hex()

    def log(self, line: str) -> None:
        sys.stdout.write(line + "\n")
