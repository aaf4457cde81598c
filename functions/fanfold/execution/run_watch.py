"""A function's link to the `Runs` that it leads to. Without one, it does nothing."""

from collections.abc import Callable, Mapping, Sequence

from fanfold.aws.cloud import Cloud
from fanfold.contract.errors import ReusedId, raise_first
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target

# A cancellation takes effect within five seconds, and the read itself takes some of them.
_TRUST_SECONDS = 4

HandOn = Callable[[Sequence[Message]], Mapping[int, Exception]]


class RunWatch:
    def __init__(self, cloud: Cloud, to: Sequence[Target], peers: Sequence[Target] = ()) -> None:
        self._cloud = cloud
        self._known: dict[str, bool] = {}  # whether each chain is cancelled
        self._known_since = 0.0
        self._table = None
        if target := next((each for each in (*to, *peers) if each.runs), None):
            # Imported here, so that a program with no `Runs` pays nothing.
            from fanfold.transport.run_table import RunTable

            paths = sum(each.run_paths for each in to if each.runs) or target.run_paths
            self._table = RunTable(cloud, target._replace(run_paths=paths))

    def admits(self, message: Message, *, afresh: bool = False) -> bool:
        """False if the message's run is cancelled. A run that a trigger began is recorded here."""
        # A task may be a timer that has outlived its run, which must not come back to life.
        return not self._look(message.chain, afresh, may_start=not message.task)

    def is_cancelled(self, chain: str, *, afresh: bool = False) -> bool:
        return self._look(chain, afresh, may_start=False)

    def report(self, message: Message, place: str, error: str, hand_on: HandOn | None) -> None:
        """Say that the message is a dead letter of `place` or, with no `error`, was redriven there.

        `hand_on` takes that to the `All` that waits for the message, which may tolerate it.
        Without one, or for a marker, no `All` can do without the message, so the run is told.
        """
        # A reused id's run belongs to the earlier message, which this dead letter does not hold up.
        if self._table is None or message.alone or error.startswith(f"{ReusedId.__name__}:"):
            return
        from fanfold.transport.run_table import Status

        source = [place, message.id, dict(message.task), message.marker]
        status = Status.of(source, message.round, error and f"{place}: {error}")
        if hand_on is None or message.marker:
            # Most of these were never dead letters themselves, and must not cost a write each.
            self._table.record_status(message.chain, status, if_known=not error)
            return
        raise_first(hand_on([status.about(message)]))

    def _look(self, chain: str, afresh: bool, may_start: bool) -> bool:
        if self._table is None:
            return False
        if afresh or self._cloud.now() > self._known_since + _TRUST_SECONDS:
            self._known, self._known_since = {}, self._cloud.now()
        if chain not in self._known:
            row = self._table.get(chain) or (self._table.start(chain) if may_start else None)
            if row is None:
                return False
            self._known[chain] = row["state"] == "cancelled"
        return self._known[chain]
