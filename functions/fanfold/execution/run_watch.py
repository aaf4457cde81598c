"""Keeps a function informed of the runs that its messages belong to, where there is a `Runs`."""

from collections.abc import Sequence

from fanfold.aws.cloud import Cloud
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target

# A cancellation takes effect within five seconds, and the read itself takes some of them.
_TRUST_SECONDS = 4


class RunWatch:
    def __init__(self, cloud: Cloud, targets: Sequence[Target]) -> None:
        self._cloud = cloud
        self._known: dict[str, bool] = {}  # whether each chain is cancelled
        self._known_since = 0.0
        self._table = None
        if target := next((each for each in targets if each.runs), None):
            # Imported here, so that a program with no `Runs` pays nothing.
            from fanfold.transport.run_table import RunTable

            self._table = RunTable(cloud, target)

    def is_cancelled(self, chain: str, *, afresh: bool = False) -> bool:
        """This also records a run that a trigger has started."""
        if self._table is None:
            return False
        if afresh or self._cloud.now() > self._known_since + _TRUST_SECONDS:
            self._known, self._known_since = {}, self._cloud.now()
        if chain not in self._known:
            row = self._table.get(chain) or self._table.start(chain)
            self._known[chain] = row["state"] == "cancelled"
        return self._known[chain]

    def note_redrive(self, message: Message) -> None:
        """Inside a fan-out, a redrive mends the run only when the `All` closes."""
        if message.round and not (message.scopes or message.attempt or message.marker):
            self.mend(message.chain)

    def mend(self, chain: str) -> None:
        if self._table:
            self._table.mend(chain)
