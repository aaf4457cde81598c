"""Feeds a batch of SQS records to the runner, so that each message succeeds or fails alone."""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from fanfold.contract.codec import dumps
from fanfold.contract.limits import MB, SQS_MAX_DELAY
from fanfold.contract.message import Message
from fanfold.delivery.notes import write_note
from fanfold.delivery.records import Delivery, Record, Records
from fanfold.delivery.redeliveries import instead_of_an_attempt
from fanfold.execution.outcomes import Attempt, Later
from fanfold.execution.runner import Runner

# Results are handed on together, but none is held for longer while the others wait for a `rate`.
_LONGEST_HOLD_SECONDS = 10


class SqsBatch:
    """Make one for each invocation. `urls` are those of the user's queues, by ARN."""

    def __init__(self, runner: Runner, urls: Mapping[str, str] | None = None) -> None:
        self._runner = runner
        self._runtime = runner.runtime
        self._records = Records(runner.work, urls or {})
        self._waiting: deque[Delivery] = deque()
        self._unconcluded: list[tuple[Record, Attempt]] = []
        self._held_bytes = 0  # about how large their results are
        self._held_since = runner.runtime.cloud.now()

    def consume(self, event: Mapping[str, Any]) -> dict[str, Any]:
        self._waiting.extend(each for raw in event["Records"] for each in self._records.read(raw))
        self._work_through()
        self._conclude()
        return {"batchItemFailures": [{"itemIdentifier": name} for name in self._records.released]}

    def _work_through(self) -> None:
        waiting, blocked, has_started = self._waiting, self._records.blocked, False
        has_many_chains = len({each.message.chain for each in waiting}) > 1
        is_culprit_known = any(each.has_crashed for each in waiting)
        while waiting:
            record, message, _ = delivery = waiting[0]
            outcome = instead_of_an_attempt(
                self._runner.work, delivery, is_culprit_known=is_culprit_known
            )
            if record.message_group in blocked:
                self._records.release(waiting.popleft().record, blocked[record.message_group])
            elif outcome or (has_started and not self._runtime.has_time_for_an_item()):
                waiting.popleft()
                self._unconcluded.append((record, Attempt(message, outcome or Later(message))))
            else:
                has_started = True
                self._attempt_next()
                if has_many_chains and self._runtime.wiring.handler:
                    # The batch is logged when it ends, so this says whose output came before.
                    self._runtime.cloud.log(dumps({"fanfold": "output", "chain": message.chain}))
            # In a FIFO group, nothing may start until the message before it has been handed on.
            if record.message_group or record.is_suspect or self._holds_too_much():
                self._conclude()

    def _attempt_next(self) -> None:
        """Make one call's worth of attempts, and keep them for `_conclude`."""
        runner, waiting = self._runner, self._waiting
        called = [first := waiting.popleft()]
        size = self._call_size(first)
        while len(called) < size and waiting and self._call_size(waiting[0]) == size:
            called.append(waiting.popleft())
        if first.record.is_suspect and runner.work.needs_handler(first.message):
            write_note(self._runtime, first.record.id, [first.message], was_started=True)
        attempts = runner.attempt([each.message for each in called], 1 + len(waiting) // size)
        halves, results = [], []
        for (record, message, _), attempt in zip(called, attempts, strict=True):
            outcome, limit = attempt.outcome, message.attempts.batch_limit
            if isinstance(outcome, Later) and outcome.message.attempts.batch_limit != limit:
                halves.append(Delivery(record, outcome.message))
                continue
            self._unconcluded.append((record, attempt))
            results.append(outcome.payload if isinstance(outcome, Message) else None)
        waiting.extendleft(reversed(halves))
        self._held_bytes += len(str(results)) if self._runtime.wiring.handler else 0

    def _call_size(self, delivery: Delivery) -> int:
        return 1 if delivery.record.is_suspect else self._runner.call_size(delivery.message)

    def _holds_too_much(self) -> bool:
        rate, now = self._runtime.wiring.rate, self._runtime.cloud.now
        is_late = bool(rate) and now() + 1 / rate > self._held_since + _LONGEST_HOLD_SECONDS
        return is_late or self._held_bytes > MB

    def _conclude(self) -> None:
        pairs, self._unconcluded = self._unconcluded, []
        self._held_bytes, self._held_since = 0, self._runtime.cloud.now()
        is_pack = any(record.is_pack for record, _ in pairs)
        verdicts = self._runner.conclude([attempt for _, attempt in pairs], logs_in_bulk=is_pack)
        unfinished = []
        for (record, _), verdict in zip(pairs, verdicts, strict=True):
            if isinstance(verdict, Exception):
                self._records.release(record)
            elif isinstance(verdict, Later):
                unfinished.append((record, verdict))
        self._bring_back(unfinished)
        for record in {record for record, _ in pairs if record.is_suspect}:
            is_going_on = self._waiting and self._waiting[0].record == record
            if not (is_going_on or record.id in self._records.released):
                self._records.delete(record)

    def _bring_back(self, unfinished: list[tuple[Record, Later]]) -> None:
        reposts: dict[int, list[Delivery]] = defaultdict(list)  # by their delay
        in_place: dict[Record, list[Later]] = defaultdict(list)
        for record, later in unfinished:
            if self._is_reposted(record, later):
                reposts[min(later.seconds, SQS_MAX_DELAY)].append(Delivery(record, later.message))
            elif record.message_group and not later.seconds and self._runtime.spare_seconds() > 0:
                # It goes on at once, which saves one of its deliveries.
                self._waiting.appendleft(Delivery(record, later.message))
            else:
                in_place[record].append(later)
        queue = self._runtime.sender.transport(self._runtime.peers["queue"])
        for delay, deliveries in reposts.items():
            for number in queue.send({n: each.message for n, each in enumerate(deliveries)}, delay):
                self._records.release(deliveries[number].record, delay)
        for record, again in in_place.items():
            write_note(self._runtime, record.id, [each.message for each in again])
            self._records.release(record, max(each.seconds for each in again))

    def _is_reposted(self, record: Record, later: Later) -> bool:
        """Whether to send the message again as a new record, which uses up no deliveries.

        A FIFO message stays where it is, to keep its place. So does a delayed retry in one of
        fanfold's own functions, because the tools take its queue's delayed messages for timers.
        """
        is_work = bool(self._runtime.wiring.handler) or record.is_pack
        return record.is_own and not record.message_group and (is_work or not later.seconds)
