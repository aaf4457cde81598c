"""A function's link to the `Runs` that it leads to. Without one, it does nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fanfold.aws.cloud import Cloud
from fanfold.contract import ids
from fanfold.contract.errors import ReusedId, raise_first
from fanfold.contract.formats import identity
from fanfold.contract.message import Message
from fanfold.contract.wiring import Target
from fanfold.transport.envelopes import is_cloud_event

if TYPE_CHECKING:
    from fanfold.transport.run_table import RunTable

# A cancellation takes effect within five seconds, and the read itself takes some of them.
_TRUST_SECONDS = 4

HandOn = Callable[[Sequence[Message]], Mapping[int, Exception]]


class RunWatch:
    def __init__(self, cloud: Cloud, to: Sequence[Target], peers: Sequence[Target] = ()) -> None:
        self._cloud = cloud
        self._rows: dict[str, dict[str, Any]] = {}  # by chain
        self._read_since = 0.0
        self._table: RunTable | None = None
        if target := next((each for each in (*to, *peers) if each.runs), None):
            # Imported here, so that a program with no `Runs` pays nothing.
            from fanfold.transport import run_table

            paths = sum(each.run_paths for each in to if each.runs) or target.run_paths
            self._table = run_table.RunTable(cloud, target._replace(run_paths=paths))
            self._is_in_run, self._status_of = run_table.is_in_run, run_table.status_of

    @property
    def is_on(self) -> bool:
        return self._table is not None

    def enter(self, message: Message) -> Message:
        """The message as a part of its run. A run that a trigger began is recorded here."""
        if not _may_start_run(message) or (row := self._row(message, may_start=True)) is None:
            return message
        if reuse := self.reuse_by(message):
            raise reuse
        generation = row.get("generation", 0)
        # A component may remember an id for longer than the run is kept.
        if generation and (message.given_id or is_cloud_event(message.payload)):
            message = message._replace(id=ids.in_run(message.id, generation))
        return message._replace(generation=generation)

    def reuse_by(self, message: Message) -> ReusedId | None:
        """Why a new message cannot be a part of the run whose chain it names."""
        row = self._row(message) if _may_start_run(message) else None
        if row is None or self._is_in_run(message, row):
            return None
        given = message.given_id
        return ReusedId(given.id) if given else ReusedId(message.chain, "chain")

    def is_cancelled(self, message: Message, *, afresh: bool = False) -> bool:
        row = self._row(message, afresh=afresh)
        return bool(row and row["state"] == "cancelled" and self._is_in_run(message, row))

    def report(self, message: Message, place: str, error: str, hand_on: HandOn | None) -> None:
        """Say that the message is a dead letter of `place` or, with no `error`, was redriven there.

        `hand_on` takes that to the `All` that waits for the message, which may tolerate it.
        Without one, or for a marker, no `All` can do without the message, so the run is told.
        """
        if self._table is None or message.is_direct:
            return
        if _may_start_run(message):
            row = self._row(message, may_start=bool(error))
            if not (row and self._is_in_run(message, row)):
                return
        source, text = [place, *identity(message)], error and f"{place}: {error}"
        status = self._status_of(message, source, message.attempts.round, text)
        if hand_on is None or message.signal:
            # Most of these were never dead letters themselves, and must not cost a write each.
            self._table.record_status(status, if_known=not error)
        else:
            raise_first(hand_on([status]))

    def _row(
        self, message: Message, *, afresh: bool = False, may_start: bool = False
    ) -> dict[str, Any] | None:
        if self._table is None or message.is_direct:
            return None
        if afresh or self._cloud.now() > self._read_since + _TRUST_SECONDS:
            self._rows, self._read_since = {}, self._cloud.now()
        if message.chain not in self._rows:
            if row := self._table.get(message.chain):
                self._table.renew(row)
            elif may_start:
                row = self._table.start(message)
            else:
                return None
            self._rows[message.chain] = row
        return self._rows[message.chain]


def _may_start_run(message: Message) -> bool:
    """Any other message may have outlived its run, which must not come back to life."""
    return not (message.generation or message.is_task or message.signal)
