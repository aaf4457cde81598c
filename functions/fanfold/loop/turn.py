"""A loop's worker. It takes the cursor, does one step's work, and returns the next cursor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fanfold.contract import ids
from fanfold.contract.codec import dumps
from fanfold.contract.configs import LoopConfig
from fanfold.contract.errors import Refused, describe
from fanfold.contract.limits import RETRY_EVENTS, TURN_EVENTS
from fanfold.contract.message import DROPPED, Message, Recovery, Scope, decode
from fanfold.contract.tasks import DONE, FAILING, HAND_OVER, MORE, Cursor
from fanfold.execution.outcomes import GiveUp, Later
from fanfold.execution.runner import Runner
from fanfold.execution.runtime import Runtime
from fanfold.execution.work import Work
from fanfold.gathered import pages, reduced
from fanfold.lists import saved as lists
from fanfold.loop.progress import Progress
from fanfold.transport.services import Failures

# A saved list never changes, and the next turn usually needs the same chunk.
_read_list = functools.lru_cache(1)(lists.read)


def start(runtime: Runtime) -> Callable[[Any], Any]:
    runner = Runner(_Item(runtime))
    return lambda event: _Turn(runner, decode(event["state"], ""), event["retries"]).take()


class _Item(Work):
    """The turn records a result, and the loop's `load` function writes the dead letter."""

    def produce(self, message: Message, result: Callable[[], Any]) -> Message:
        finished = super().produce(message, result)
        for name in self.runtime.config(LoopConfig).until or ():
            if not isinstance(finished.payload, dict) or name not in finished.payload:
                raise Refused(f"the worker must return the whole state, with {name!r} in it")
        return finished

    def hand_on(self, finished: Sequence[Message]) -> Failures:
        return {}

    def give_up(self, message: Message, error: str, **details: Any) -> None:
        pass


class _Turn:
    def __init__(self, runner: Runner, message: Message, retries: int) -> None:
        """`retries` are those that the state machine has made of this invocation."""
        self._runner = runner
        self._retries = retries
        self._runtime = runner.runtime
        self._progress = Progress(runner.runtime, message)
        self._config = self._progress.config
        self._cursor = Cursor(**message.task)._replace(wait=self._config.wait)
        self._recovery: Recovery | None = message.recovery
        # An earlier try of this invocation may have used the time that was reserved.
        self._reserved: float | None = None if retries else message.payload

    def take(self) -> Any:
        """Return the execution's next state."""
        if self._runtime.runs.is_cancelled(self._progress.message.chain):
            self._finish(self._progress.message.ended(DROPPED))
        elif self._config.until is None:
            self._through_list()
        else:
            self._until(self._config.until)
        cursor = self._cursor
        cursor = cursor._replace(events=cursor.events + TURN_EVENTS + RETRY_EVENTS * self._retries)
        if cursor.status == MORE and cursor.events >= self._config.hand_over_events:
            cursor = cursor._replace(status=HAND_OVER)
        return self._progress.state(cursor, self._recovery, self._reserved)

    def _through_list(self) -> None:
        runtime, progress, per_step = self._runtime, self._progress, self._config.items_per_step
        start, total = self._cursor.position, self._cursor.total
        tally = pages.Tally(*self._cursor.tally)
        page = runtime.cloud.sizes.positions(tally.pages, total)
        stop = min(start + per_step, page.stop)
        # After a crash, the items of this step that were finished do not run again.
        finished = {entry.position for entry in progress.entries(start, per_step)}
        for position in range(start, stop):
            if position > start and not runtime.has_time_for_an_item():
                return
            if position not in finished:
                payload = _read_list(runtime.objects, progress.group).item(position)
                scope = Scope(progress.group, position, total)
                if not self._work(payload, position, (scope,), position // per_step):
                    return
            self._move_to(position + 1)
        if page and stop == page.stop:
            frozen = pages.freeze(progress.table, runtime.objects, progress.group, tally.pages)
            tally = tally.plus(frozen, len(page))
            self._cursor = self._cursor._replace(tally=tally)
        if stop >= total:
            name, chain = runtime.wiring.component, progress.message.chain
            event = reduced.build(runtime.objects, name, chain, progress.group, total, tally)
            self._finish(progress.message._replace(payload=event))

    def _until(self, wanted: Any) -> None:
        """Entry n is the state after n turns."""
        progress, per_step = self._progress, self._config.items_per_step
        entry: pages.Entry | None = progress.entries(self._cursor.position, 1)[0]
        for turn in range(per_step + 1):
            assert entry
            if entry.kind == DROPPED:
                return self._finish(progress.message.ended(DROPPED))
            state = entry.payload(self._runtime.objects)
            if isinstance(state, dict) and all(_is(state, *field) for field in wanted.items()):
                return self._finish(progress.message._replace(payload=state))
            if turn == per_step or (turn and not self._runtime.has_time_for_an_item()):
                return
            done, scopes = self._cursor.position, progress.message.scopes
            recorded = progress.entries(done + 1, 1)
            entry = recorded[0] if recorded else self._work(state, done + 1, scopes, done)
            if entry is None:
                return
            self._move_to(done + 1)

    def _work(
        self, payload: Any, position: int, scopes: tuple[Scope, ...], steps: int
    ) -> pages.Entry | None:
        """The outcome as recorded. None if there is none yet, and the cursor says what follows."""
        progress, cursor = self._progress, self._cursor
        if self._config.max_steps and steps >= self._config.max_steps * (cursor.redrives + 1):
            self._cursor = cursor._replace(status=FAILING, error=describe(self._too_many_steps()))
            return None
        item = progress.message._replace(
            id=ids.item(progress.group, position),
            payload=payload,
            scopes=scopes,
            attempt=cursor.attempts,
            recovery=self._recovery,
        )
        if self._runner.pace and self._runner.is_for_handler(item):
            seconds, self._reserved = self._runner.pace.put_off(self._reserved)
            if seconds:
                self._cursor = cursor._replace(wait=seconds)
                return None
        match self._runner.run(item):
            case Message(marker=None, payload=result):
                return progress.record(pages.member(position, result, self._runtime.objects))
            case Message():
                return progress.record(pages.Entry(position, DROPPED))
            case Later(again, seconds):
                self._cursor = cursor._replace(attempts=again.attempt, wait=seconds)
                self._recovery = again.recovery
            case GiveUp(error):
                self._cursor, self._recovery = cursor._replace(status=FAILING, error=error), None
            case Exception() as error:
                raise error
        return None

    def _too_many_steps(self) -> Refused:
        until, most = self._config.until, self._config.max_steps
        goal = f"until={dumps(until)} is not met" if until else "the list is not finished"
        return Refused(f"{goal} after max_steps, {most}. A redrive allows as many again.")

    def _move_to(self, position: int) -> None:
        self._cursor, self._recovery = self._cursor._replace(position=position, attempts=0), None

    def _finish(self, outcome: Message) -> None:
        self._progress.finish(outcome)
        self._cursor = self._cursor._replace(status=DONE)


def _is(state: dict[str, Any], name: str, wanted: Any) -> bool:
    # To Python, 1 is True; to JSON it is not.
    same_kind = isinstance(state.get(name), bool) == isinstance(wanted, bool)
    return name in state and same_kind and bool(state[name] == wanted)
