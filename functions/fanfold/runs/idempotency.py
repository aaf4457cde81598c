"""Makes the requests that share an Idempotency-Key start one run."""

from collections.abc import Callable
from typing import Any

from fanfold.aws.cloud import Cloud
from fanfold.contract.codec import digest
from fanfold.contract.limits import HANDOVER_SECONDS
from fanfold.contract.storage import REQUEST_ROWS
from fanfold.contract.wiring import Target
from fanfold.transport.run_table import RunTable

_POLL_SECONDS = 0.2


class KeyReused(Exception):
    """The key came before, with another body."""


class IdempotencyKeys:
    """They are rows in the table of the `Runs` that `target` leads to."""

    def __init__(self, cloud: Cloud, target: Target) -> None:
        self._cloud = cloud
        self._target = target
        self._table = RunTable(cloud, target).table

    def send_once(self, key: Any, content: str, send: Callable[[str], None]) -> str:
        """Return the key's chain, once `send` has succeeded for it here or in another request."""
        row_key = REQUEST_ROWS + digest(self._target.arn, key), "request"
        chain, now = self._cloud.token(), int(self._cloud.now())
        first = {"chain": chain, "content": content, "at": now}
        row = self._table.update(
            row_key, defaults={**first, "expires": now + self._target.keep_runs}
        )
        assert row is not None
        if row["content"] != content:
            raise KeyReused
        # The first request may still be sending. If it never finishes, this one takes over.
        while row["chain"] != chain and "sent" not in row:
            if self._cloud.now() > row["at"] + HANDOVER_SECONDS:
                break
            self._cloud.sleep(_POLL_SECONDS)
            row = self._table.get(row_key) or row
        if "sent" not in row:
            send(row["chain"])
            self._table.update(row_key, values={"sent": 1})
        return str(row["chain"])
