"""Feeds a batch of SQS records to the runner, so that each message succeeds or fails alone."""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fanfold.contract.codec import dumps, json_or_text
from fanfold.contract.errors import Malformed, describe
from fanfold.contract.limits import MB
from fanfold.contract.message import Message
from fanfold.delivery.notes import Note, read_note, write_note
from fanfold.execution.outcomes import Attempt, Failure, Later, backoff
from fanfold.execution.runner import Runner
from fanfold.transport.envelopes import from_record

# Results are handed on together, but none is held for longer while the others wait for a `rate`.
_LONGEST_HOLD_SECONDS = 10
# A message that brings its whole function down would take its batch to the DLQ with it. So from
# this delivery on, a record is a suspect: it runs alone, its start is noted, and it is deleted as
# soon as it is dealt with. The next delivery then knows which one it was.
_SUSPECT_FROM = 3
_CRASH = Failure(
    "Crash: the whole function ended while it was handling this message; it may be out of memory",
    by_handler=True,
)


class _Record(NamedTuple):
    id: str
    receipt: str
    queue: str  # its ARN
    lane: str  # its group, in a FIFO queue
    receives: int
    is_own: bool
    is_suspect: bool = False


class _Delivery(NamedTuple):
    record: _Record
    message: Message
    has_crashed: bool = False


class SqsBatch:
    """Make one for each invocation. `urls` are those of the user's queues, by ARN."""

    def __init__(self, runner: Runner, urls: Mapping[str, str] | None = None) -> None:
        self._runner = runner
        self._runtime = runtime = runner.runtime
        own = [runtime.peers[name] for name in ("queue", "packs") if name in runtime.peers]
        self._own = {queue.arn for queue in own}
        self._urls = {**(urls or {}), **{queue.arn: queue.url for queue in own}}
        self._is_pack = False
        self._has_culprit = False  # whether one of these messages brought its function down
        self._waiting: deque[_Delivery] = deque()
        self._unconcluded: list[tuple[_Record, Attempt]] = []
        self._held_bytes = 0  # about how large their results are
        self._held_since = runtime.cloud.now()
        self._returned: dict[str, None] = {}  # the ids of the records that stay in the queue
        self._blocked: dict[str, int] = {}  # FIFO groups that wait behind a retry, and how long

    def consume(self, event: Mapping[str, Any]) -> dict[str, Any]:
        packs = self._runtime.peers.get("packs")
        self._is_pack = bool(packs and event["Records"][0]["eventSourceARN"] == packs.arn)
        self._waiting.extend(each for raw in event["Records"] for each in self._read(raw))
        self._work_through()
        self._conclude()
        return {"batchItemFailures": [{"itemIdentifier": name} for name in self._returned]}

    def _read(self, raw: Mapping[str, Any]) -> list[_Delivery]:
        attributes, queue = raw["attributes"], raw["eventSourceARN"]
        lane = attributes["MessageGroupId"] if queue.endswith(".fifo") else ""
        receives = int(attributes["ApproximateReceiveCount"])
        record = _Record(
            raw["messageId"], raw["receiptHandle"], queue, lane, receives, queue in self._own
        )
        try:
            try:
                messages = from_record(raw, trusted=record.is_own)
            except Exception as error:
                # It goes to the DLQ as it came, and a redrive sends it as it came.
                body = Message(record.id, record.id, json_or_text(raw["body"]), lane=lane)
                cause = error if isinstance(error, Malformed) else Malformed(describe(error))
                self._runtime.dead_letter(body, describe(cause), raw=True)
                self._runtime.log(body, 0, outcome="failed", error=Malformed.__name__)
                return []
            note = read_note(self._runtime, record.id, messages) if receives > 1 else Note(messages)
        except Exception:
            self._release(record, self._pause())
            return []
        since = int(attributes["SentTimestamp"]) // 1000
        if self._runtime.wiring.handler and len(messages) == 1 and not self._is_pack:
            record = record._replace(is_suspect=receives >= _SUSPECT_FROM)
        return [
            _Delivery(record, each._replace(since=each.since or since), note.was_started)
            for each in note.messages
        ]

    def _work_through(self) -> None:
        waiting, has_started = self._waiting, False
        has_many_chains = len({each.message.chain for each in waiting}) > 1
        self._has_culprit = any(each.has_crashed for each in waiting)
        while waiting:
            record, message, _ = waiting[0]
            if record.lane in self._blocked:
                self._release(waiting.popleft().record, self._blocked[record.lane])
            elif outcome := self._unfit_to_start(waiting[0], has_started):
                self._unconcluded.append((waiting.popleft().record, Attempt(message, outcome)))
            else:
                has_started = True
                self._attempt_next()
                if has_many_chains and self._runtime.wiring.handler:
                    # The batch is logged when it ends, so this says whose output came before.
                    self._runtime.cloud.log(dumps({"fanfold": "output", "chain": message.chain}))
            # In a FIFO group, nothing may start until the message before it has been handed on.
            if record.lane or record.is_suspect or self._holds_too_much():
                self._conclude()

    def _unfit_to_start(self, delivery: _Delivery, has_started: bool) -> Later | Failure | None:
        """The outcome of a message that must not be attempted in this invocation."""
        record, message, has_crashed = delivery
        if has_crashed:
            return _CRASH
        if self._is_pack and record.receives > 1:
            # One of its items may have brought the whole function down, so each goes alone.
            return Later(message)
        if failure := self._out_of_deliveries(record, message):
            # If another message used up its deliveries, it starts again as a new record.
            return Later(message) if self._has_culprit and not record.lane else failure
        if has_started and not self._runtime.has_time_for_an_item():
            return Later(message)
        return None

    def _out_of_deliveries(self, record: _Record, message: Message) -> Failure | None:
        """Give up before SQS does, because its dead letter has no cause and tells no `All`."""
        wiring = self._runtime.wiring
        if not (record.is_own and wiring.max_receives):
            return None
        left = wiring.max_receives - record.receives
        is_for_handler = self._runner.is_for_handler(message)
        # A FIFO message stays in its place, so `on_error` needs some of its deliveries.
        needs_more = record.lane and is_for_handler and wiring.on_error_retries is not None
        if left > ((wiring.on_error_retries or 0) + 1 if needs_more else 0):
            return None
        error = (
            f"Refused: {record.receives - 1} deliveries did not finish; "
            "the function may be out of memory or throttled"
        )
        can_come_back = left > 0 or not record.lane
        return Failure(error, is_final=True, by_handler=is_for_handler and can_come_back)

    def _attempt_next(self) -> None:
        """Make one call's worth of attempts, and keep them for `_conclude`."""
        runner, waiting = self._runner, self._waiting
        called = [first := waiting.popleft()]
        size = self._call_size(first)
        while len(called) < size and waiting and self._call_size(waiting[0]) == size:
            called.append(waiting.popleft())
        if first.record.is_suspect and runner.is_for_handler(first.message):
            write_note(self._runtime, first.record.id, [first.message], is_started=True)
        attempts = runner.attempt([each.message for each in called], 1 + len(waiting) // size)
        halves, results = [], []
        for (record, message, _), attempt in zip(called, attempts, strict=True):
            outcome = attempt.outcome
            if isinstance(outcome, Later) and outcome.message.batch_limit != message.batch_limit:
                halves.append(_Delivery(record, outcome.message))
                continue
            self._unconcluded.append((record, attempt))
            results.append(outcome.payload if isinstance(outcome, Message) else None)
        waiting.extendleft(reversed(halves))
        self._held_bytes += len(str(results)) if self._runtime.wiring.handler else 0

    def _call_size(self, delivery: _Delivery) -> int:
        return 1 if delivery.record.is_suspect else self._runner.call_size(delivery.message)

    def _holds_too_much(self) -> bool:
        rate, now = self._runtime.wiring.rate, self._runtime.cloud.now
        is_late = bool(rate) and now() + 1 / rate > self._held_since + _LONGEST_HOLD_SECONDS
        return is_late or self._held_bytes > MB

    def _conclude(self) -> None:
        pairs, self._unconcluded = self._unconcluded, []
        self._held_bytes, self._held_since = 0, self._runtime.cloud.now()
        attempts = [attempt for _, attempt in pairs]
        verdicts = self._runner.conclude(attempts, logs_in_bulk=self._is_pack)
        reposts: dict[int, list[_Delivery]] = defaultdict(list)  # by their delay
        in_place: dict[_Record, list[Later]] = defaultdict(list)
        for (record, _), verdict in zip(pairs, verdicts, strict=True):
            if isinstance(verdict, Exception):
                self._release(record, self._pause())
            elif isinstance(verdict, Later) and self._is_reposted(record, verdict):
                reposts[verdict.seconds].append(_Delivery(record, verdict.message))
            elif isinstance(verdict, Later) and self._can_go_on(record, verdict):
                self._waiting.appendleft(_Delivery(record, verdict.message))
            elif isinstance(verdict, Later):
                in_place[record].append(verdict)
        queue = self._runtime.sender.transport(self._runtime.peers["queue"])
        for delay, deliveries in reposts.items():
            for number in queue.send({n: each.message for n, each in enumerate(deliveries)}, delay):
                self._release(deliveries[number].record, delay)
        for record, again in in_place.items():
            write_note(self._runtime, record.id, [each.message for each in again])
            self._release(record, max(each.seconds for each in again))
        for record in {record for record, _ in pairs if record.is_suspect}:
            is_going_on = self._waiting and self._waiting[0].record == record
            if not (is_going_on or record.id in self._returned):
                self._delete(record)

    def _is_reposted(self, record: _Record, later: Later) -> bool:
        """Whether to send the message again as a new record, which uses up no deliveries.

        A FIFO message stays where it is, to keep its place. So does a delayed retry in one of
        fanfold's own functions, because the tools take its queue's delayed messages for timers.
        """
        is_work = bool(self._runtime.wiring.handler) or self._is_pack
        return record.is_own and not record.lane and (is_work or not later.seconds)

    def _can_go_on(self, record: _Record, later: Later) -> bool:
        """A FIFO message that need not wait goes on at once, which saves one of its deliveries."""
        return bool(record.lane) and not later.seconds and self._runtime.spare_seconds() > 0

    def _pause(self) -> int:
        return backoff(self._runtime.wiring.policy, 1, self._runtime.cloud.chance())

    def _release(self, record: _Record, delay: int) -> None:
        """Leave the record in its queue, to be delivered again after `delay`."""
        if record.id in self._returned:
            return
        self._returned[record.id] = None
        if record.lane:
            self._blocked[record.lane] = delay
        # If this fails, the record comes back when its visibility timeout ends.
        with suppress(Exception):
            self._runtime.cloud.client("sqs").change_message_visibility(
                QueueUrl=self._urls[record.queue],
                ReceiptHandle=record.receipt,
                VisibilityTimeout=delay,
            )

    def _delete(self, record: _Record) -> None:
        # If this fails, Lambda deletes the record when the invocation ends.
        with suppress(Exception):
            self._runtime.cloud.client("sqs").delete_message(
                QueueUrl=self._urls[record.queue], ReceiptHandle=record.receipt
            )
