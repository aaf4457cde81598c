"""What a sweep does with dead letters: those that AWS wrote, and those of cancelled runs."""

from collections.abc import Sequence
from functools import partial

from fanfold.contract import ids
from fanfold.contract.configs import KeeperConfig
from fanfold.contract.errors import raise_first
from fanfold.contract.failure import Failure
from fanfold.contract.formats import read_failure
from fanfold.contract.kinds import Payload
from fanfold.contract.message import Body, Message, Scope
from fanfold.contract.names import ANSWERS
from fanfold.contract.tasks import RESUME, Answer, Cursor, Report, Rescan
from fanfold.contract.wiring import Target
from fanfold.execution.failure_path import FailurePath, goes_back
from fanfold.keeper.component import Component
from fanfold.keeper.letter_formats import read_letter
from fanfold.keeper.reading import Reading, Received, sent_at
from fanfold.reducer.heads import HAS_EXPIRED
from fanfold.transport.services import Failures
from fanfold.visits.table import Visits

# A sweep stops reading a queue once it has left this many letters in it. SQS gives messages in no
# fixed order, so the next sweep sees others.
MOST_PASSED_OVER = 1000
_HIDDEN_SECONDS = 60


def sweep_letters(component: Component, key: str) -> None:
    with Reading(component.runtime, component.dlqs[key]) as reading:
        unread = reading.count()
        while unread > 0 and len(reading.hidden) < MOST_PASSED_OVER:
            if not (batch := reading.next_batch(_HIDDEN_SECONDS)):
                return
            reading.take(batch, partial(_deal_with, component, key))
            unread -= len(batch)


def give_up(
    component: Component, function: str, message: Message, failure: Failure, dlq: Target
) -> None:
    """Follow the failure path in the name of `function`, which may be unable to run."""
    message = component.admit(function, message)
    if _carries_answers(component, function):
        message = message._replace(is_direct=True)  # so that no join or run is told of it
    runtime, is_return = component.runtime, isinstance(message.body, Answer)
    if is_return and (visits := runtime.config(KeeperConfig).visits):
        message = Visits(runtime, visits).in_its_envelope(message)
    component.renew(function, message)
    tells_run_itself = is_return or _is_join(component, function)
    hand_on = None if tells_run_itself else partial(_hand_on, component, function)
    failures = FailurePath(runtime, hand_on, function=function, dlq=dlq)
    keep: Body | None = None
    if isinstance(cursor := message.body, Cursor) and function == "worker":
        # A run waits for the whole loop, and hears of a redrive when the loop resumes.
        keep = cursor = cursor if cursor.status == RESUME else cursor.resumed()
        message = message.with_body(Payload()).with_attempts(round=cursor.redrives - 1)
    # Tell the run first. If that keeps failing, each sweep would otherwise write one more copy of
    # the letter.
    if not goes_back(message):
        failures.tell_run(message, failure)
    failures.give_up(message, failure, keep=keep)


def _deal_with(component: Component, key: str, received: Received) -> bool:
    """Whether the letter has been replaced or sent again, or is no longer needed."""
    runtime = component.runtime
    function, error, messages, home, is_raw = read_letter(component.manifest, key, received)
    first, is_join = messages[0], _is_join(component, function)
    if is_raw or not (home and home == component.manifest.homes.get(function)):
        return False  # only an operator knows what to do with it
    if isinstance(first.body, Rescan):
        # It names no run that could be told, and reading the table again can do no harm.
        runtime.sender.post(home, first.redriven())
    elif not (first.cause or isinstance(first.body, Report)):
        dlq = component.dlqs.get(function, component.dlqs[key])
        for message in messages:
            dated = message.dated(sent_at(received))
            give_up(component, function, dated, read_failure(error), dlq)
    elif not runtime.runs.is_cancelled(first):
        return False
    elif first.signal and not is_join:
        # Its function may be unable to run, and would then only make another letter of it.
        raise_first(_hand_on(component, function, [first.afresh()]))
    elif not _would_come_back(first):
        # Its function drops it, and tells whatever else waits for it.
        component.renew(function, first)
        runtime.sender.post(home, first.redriven())
    return True


def _carries_answers(component: Component, function: str) -> bool:
    return ANSWERS in (function, *(link.to for link in component.manifest.links_from(function)))


def _is_join(component: Component, function: str) -> bool:
    join = component.manifest.join
    return bool(join and join.function == function)


def _would_come_back(letter: Message) -> bool:
    """Whether it fits no group, or its group has expired. Nothing waits for such a letter."""
    cause = letter.cause
    return bool(cause and (cause.function == "unmatched" or cause.failure.why == HAS_EXPIRED))


def _hand_on(component: Component, function: str, signals: Sequence[Message]) -> Failures:
    """Send markers and statuses straight to the component's targets, past all its functions."""
    runtime, entry = component.runtime, component.manifest.entry
    # A `Runs` has no targets, and takes them itself.
    targets = runtime.wiring.to or [entry._replace(open=0)]
    if function == component.manifest.start and any(to.open > entry.open for to in targets):
        # This function opens a scope. To get past that scope's `All`, a signal has to arrive as the
        # item of an empty list.
        signals = [
            each.item(Scope(ids.scope(each.id, entry.bucket), 0, 0)).with_body(each.body)
            for each in signals
        ]
    return runtime.sender.try_send(targets, [runtime.leave(each) for each in signals])
