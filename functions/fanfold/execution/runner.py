"""The one way that a message is handled, in a step, a branch, a worker, a FIFO group or a loop.

`attempt` gives each message an outcome, and `conclude` acts on the outcomes. All that is left to
whatever delivered the messages is to bring back those that should be tried `Later`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fanfold.contract.errors import Refused, Unfinished
from fanfold.contract.limits import DAY, SQS_RETENTION
from fanfold.contract.message import DROPPED, Message, decode
from fanfold.contract.tasks import Report, with_task
from fanfold.execution.attempt_log import log_attempts
from fanfold.execution.caller import Caller
from fanfold.execution.outcomes import NO_TURN, Attempt, Failure, GiveUp, Later, Outcome, decide
from fanfold.execution.work import Work

if TYPE_CHECKING:
    from fanfold.execution.pace import Pace

# SQS would soon delete it without a word. Only a wait for a `rate` can keep a message this long.
_OLDEST_SECONDS = SQS_RETENTION - DAY
# The least wait for an `on_error` that has a `rate` of its own, and had no turn free.
_ASK_AGAIN_SECONDS = 30


# A message has been handed on, comes back later, or is a dead letter. An exception says that not
# even the dead letter could be written, so the delivery must fail.
Verdict = Message | Later | GiveUp | Exception


class Runner:
    """One is made at start-up, and serves every invocation of its sandbox."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.runtime = runtime = work.runtime
        self.pace: Pace | None = None
        # What few functions need is imported late, to keep the others' cold start short.
        if runtime.wiring.rate:
            from fanfold.execution import pace

            self.pace = pace.Pace(runtime)
        if runtime.wiring.handler:
            self._caller = Caller(
                runtime, work.call, is_batch=bool(work.batch), saves_lists=work.saves_lists
            )

    def run(self, message: Message) -> Verdict:
        [verdict] = self.conclude(self.attempt([message]))
        return verdict

    def is_for_handler(self, message: Message) -> bool:
        """Whether the message's next attempt would call the handler."""
        is_past_it = message.marker or message.is_result or message.recovery
        return not is_past_it and self.work.needs_handler(message)

    def call_size(self, message: Message) -> int:
        """How many messages like this one `attempt` may be given at once."""
        return 1 if message.recovery else message.batch_limit or self.work.batch or 1

    def attempt(self, messages: Sequence[Message], calls_ahead: int = 1) -> list[Attempt]:
        """Call the handler once at most. `calls_ahead` helps a `rate` to reserve turns in bulk."""
        started = self.runtime.cloud.now()
        admitted: list[Message] = []
        outcomes: dict[int, Outcome] = {}
        for number, message in enumerate(messages):
            try:
                message = self.work.admit(self.runtime.open(message))
                if outcome := self._outcome_without_a_call(message):
                    outcomes[number] = outcome
            except Exception as error:
                outcomes[number] = Failure.of(error)
            admitted.append(message)
        if waiting := [number for number in range(len(admitted)) if number not in outcomes]:
            called = [admitted[number] for number in waiting]
            try:
                results = self._call(called, calls_ahead)
            except Exception as error:
                results = [Failure.of(error)] * len(called)
            outcomes |= zip(waiting, results, strict=True)
        seconds = (self.runtime.cloud.now() - started) / len(admitted)
        return [Attempt(message, outcomes[n], seconds) for n, message in enumerate(admitted)]

    def conclude(self, attempts: Sequence[Attempt], *, logs_in_bulk: bool = False) -> list[Verdict]:
        """Hand on what is finished, and retry or give up on what failed."""
        attempts = self._hand_on(attempts)
        log_attempts(self.work, attempts, in_bulk=logs_in_bulk)
        return [self._verdict(attempt) for attempt in attempts]

    def _outcome_without_a_call(self, message: Message) -> Outcome | None:
        if not message.marker and self._is_cancelled(message, afresh=bool(message.recovery)):
            return message.ended(DROPPED)
        if message.round:
            self.work.tell_run(message)
        if message.marker or message.is_result:
            return message
        if message.recovery:
            return self._ask_on_error(message, message.recovery.error)
        self._check_age(message)
        if self.work.needs_handler(message):
            return None
        return self.work.produce_without_handler(message)

    def _is_cancelled(self, message: Message, *, afresh: bool = False) -> bool:
        is_in_a_run = self.work.is_cancellable and not message.alone
        return is_in_a_run and not self.runtime.runs.admits(message, afresh=afresh)

    def _age(self, message: Message) -> float:
        return self.runtime.cloud.now() - message.since if message.since else 0

    def _is_past_max_age(self, message: Message) -> bool:
        return 0 < self.runtime.wiring.max_age < self._age(message)

    def _check_age(self, message: Message) -> None:
        wiring = self.runtime.wiring
        if self._is_past_max_age(message):
            raise Refused(f"the message is older than max_age, {wiring.max_age} seconds")
        if wiring.rate and self._age(message) > _OLDEST_SECONDS:
            raise Refused("the message has waited 13 days for its turn, and SQS keeps it for 14")

    def _ask_on_error(self, message: Message, error: str) -> Outcome:
        from fanfold.execution.asking import ask

        runtime = self.runtime
        if "on_error" not in runtime.peers:  # it was removed while this message waited
            return Failure(error, is_final=True)
        report = with_task(message, Report(runtime.wiring.function))
        answer = ask(runtime, runtime.peers["on_error"], report)
        if answer is None:
            return Failure(error, is_final=True)
        if answer == NO_TURN:
            return Later(message, round(_ASK_AGAIN_SECONDS * (1 + runtime.cloud.chance())))
        if isinstance(answer, Failure):
            return answer._replace(by_handler=True)
        verdict = runtime.open(decode(answer, message.id))
        if verdict.marker:
            return message.ended(DROPPED)
        return self.work.produce(message, lambda: verdict.payload)

    def _call(self, messages: Sequence[Message], calls_ahead: int) -> Sequence[Outcome]:
        cloud = self.runtime.cloud
        if failure := self._caller.prepare():
            return [failure] * len(messages)
        if self.pace and not self.pace.wait_for_turn(
            calls_ahead, lambda: any(map(self._has_lapsed, messages))
        ):
            return [Later(message) for message in messages]
        started = cloud.now()
        answer = self._caller.call(messages)
        if self.pace:
            self.pace.note_call(cloud.now() - started)
        return answer if isinstance(answer, list) else self._share_blame(messages, answer)

    def _has_lapsed(self, message: Message) -> bool:
        """Whether it has grown too old, or been cancelled, while it waited for a turn."""
        return self._is_past_max_age(message) or self._is_cancelled(message)

    def _share_blame(self, messages: Sequence[Message], failure: Failure) -> Sequence[Outcome]:
        """The outcomes of a batch whose call failed as a whole.

        Messages with no attempt left are called again in halves, until a bad one fails alone.
        """
        if len(messages) == 1:
            return [failure]
        retries = 0 if failure.is_final else self.runtime.wiring.retries
        half = (sum(message.attempt >= retries for message in messages) + 1) // 2
        return [
            Later(message._replace(batch_limit=half)) if message.attempt >= retries else failure
            for message in messages
        ]

    def _hand_on(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """The same attempts, with a new outcome for each result that could not be handed on."""
        finished = [
            (n, a.outcome) for n, a in enumerate(attempts) if isinstance(a.outcome, Message)
        ]
        after = list(attempts)
        for place, error in self.work.hand_on([result for _, result in finished]).items():
            number, result = finished[place]
            failure = Failure.of(error)
            # A refused result is the handler's to mend, so its dead letter keeps the input.
            is_kept = self.work.keeps_results and not failure.is_final
            message = result if is_kept else attempts[number].message
            outcome = Later(message) if isinstance(error, Unfinished) else failure
            after[number] = Attempt(message, outcome, attempts[number].seconds)
        return after

    def _verdict(self, attempt: Attempt) -> Verdict:
        message, outcome, _ = attempt
        if not isinstance(outcome, Failure):
            return outcome
        verdict = decide(self.runtime.wiring.policy, message, outcome, self.runtime.cloud.chance())
        if isinstance(verdict, Later):
            return verdict
        try:
            if not message.marker and self._is_cancelled(message, afresh=True):
                return Later(message.ended(DROPPED))
            self.work.give_up(message, verdict.error)
        except Exception as error:
            return error
        return verdict
