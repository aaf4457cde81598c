"""What becomes of a record that SQS delivers again, because its function crashed or never ran."""

from fanfold.contract.failure import Failure
from fanfold.contract.limits import LEAST_RECEIVES
from fanfold.delivery.records import Delivery
from fanfold.execution.outcomes import Later
from fanfold.execution.work import Work

_CRASH = Failure(
    "Crash",
    "the whole function ended while it was handling this message; it may be out of memory",
    by_handler=True,
)
_LEFT_BEHIND = Failure(
    "Refused",
    "its queue is being replaced, and may allow it no more deliveries. "
    "Finish the update with `pulumi up`, and redrive it.",
    is_final=True,
)


def instead_of_an_attempt(
    work: Work, delivery: Delivery, *, is_culprit_known: bool
) -> Later | Failure | None:
    """The outcome of a redelivered record that should not be tried now, or else None.

    `is_culprit_known` says that some message of the batch is known to have crashed the function.
    """
    record, message, has_crashed, *_ = delivery
    if record.is_left_behind and record.receives >= LEAST_RECEIVES:
        # SQS would move it to the old DLQ, which the keeper and the commands no longer read.
        return _LEFT_BEHIND
    if has_crashed:
        return _CRASH
    if (record.is_pack or record.is_bundle) and record.receives > 1:
        # One of its items may have brought the whole function down, so each goes alone.
        return Later(message)
    failure = _out_of_deliveries(work, delivery)
    # If another message used up its deliveries, it starts again as a new record.
    return Later(message) if failure and is_culprit_known and not record.message_group else failure


def _out_of_deliveries(work: Work, delivery: Delivery) -> Failure | None:
    """A failure if the record is about to reach the queue's maxReceiveCount.

    It is better to give up first, because SQS's own dead letter has no cause and tells no `All`.
    """
    (record, message, *_), wiring = delivery, work.runtime.wiring
    if not (record.is_own and wiring.max_receives):
        return None
    left = wiring.max_receives - record.receives
    is_for_handler = work.needs_handler(message)
    # A FIFO message stays in its place, so `on_error` needs some of its deliveries.
    needs_more = record.message_group and is_for_handler and wiring.on_error_retries is not None
    if left > ((wiring.on_error_retries or 0) + 1 if needs_more else 0):
        return None
    why = (
        f"{record.receives - 1} deliveries did not finish; "
        "the function may be out of memory or throttled"
    )
    can_come_back = left > 0 or not record.message_group
    return Failure("Refused", why, is_final=True, by_handler=is_for_handler and can_come_back)
