"""How an attempt can end, and the one decision between trying again and giving up."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fanfold.contract.errors import Refused, describe, describe_response
from fanfold.contract.limits import MAX_BACKOFF, THROTTLE_RETRIES
from fanfold.contract.message import Message, Recovery
from fanfold.contract.steering import Fail, Retry
from fanfold.contract.wiring import Policy

_THROTTLES = "Throttl|TooManyRequests|ThroughputExceeded|RequestLimitExceeded|SlowDown"
# Lambda keeps only an error's type and text, so what else a failure says goes at the text's end.
_ADVICE = r"(?s)(.*) \[(no retry|retry after (\d+) s)\]"


class Failure(NamedTuple):
    error: str  # "Kind: why"
    is_final: bool = False
    after: int = 0  # the least wait before the next attempt
    by_handler: bool = False  # only these go to `on_error`

    @classmethod
    def of(
        cls, error: BaseException, never_retry: Sequence[str] = (), *, by_handler: bool = False
    ) -> "Failure":
        is_listed = any(kind.__name__ in never_retry for kind in type(error).__mro__)
        is_final = is_listed or isinstance(error, Fail | Refused)
        after = error.after if isinstance(error, Retry) else 0
        return cls(describe(error), is_final, after, by_handler)

    @classmethod
    def reported(cls, response: Any) -> "Failure":
        """The failure in Lambda's report of an error. `as_error` is its opposite."""
        text = response.get("errorMessage") if isinstance(response, dict) else None
        advice = re.fullmatch(_ADVICE, text) if isinstance(text, str) else None
        if advice is None:
            return cls(describe_response(response))
        error = describe_response({**response, "errorMessage": advice[1]})
        return cls(error, advice[2] == "no retry", int(advice[3] or 0))

    def as_error(self) -> Exception:
        """An exception to end an invocation with, for a caller who is waiting."""
        advice = f" [retry after {self.after} s]" if self.after else ""
        kind, _, why = self.error.partition(": ")
        error: Exception = type(kind, (Exception,), {})(
            why + (" [no retry]" if self.is_final else advice)
        )
        return error

    @property
    def kind(self) -> str:
        return self.error.partition(":")[0]


# For a caller who is waiting, and so cannot be put off.
NO_TURN = Failure("TooManyRequests: no turn came in time at the handler's rate")


class Later(NamedTuple):
    """The message, as it is here, should be tried again in so many seconds."""

    message: Message
    seconds: int = 0


class GiveUp(NamedTuple):
    error: str


# A `Message` means that the work is finished: it holds the result, or the marker of a drop.
# `Later` means "not yet", and uses no attempt.
Outcome = Message | Failure | Later


class Attempt(NamedTuple):
    message: Message
    outcome: Outcome
    seconds: float = 0


def decide(policy: Policy, message: Message, failure: Failure, chance: float) -> Later | GiveUp:
    """What follows a failed attempt. `chance`, from 0 to 1, spreads the retries out."""
    attempts = message.attempt + 1
    failed, allowed = attempts, policy.retries
    if message.recovery:
        failed, allowed = attempts - message.recovery.attempts, policy.on_error_retries or 0
    if not failure.by_handler and re.search(_THROTTLES, failure.error):
        allowed = max(allowed, THROTTLE_RETRIES)
    again = message._replace(attempt=attempts)
    if failed <= allowed and not failure.is_final:
        return Later(again, max(failure.after, backoff(policy, failed, chance)))
    if message.recovery:
        first = message.recovery.error
        both = f"{first} (on_error failed too: {failure.error})"
        return GiveUp(first if failure.error == first else both)
    if failure.by_handler and policy.on_error_retries is not None:
        return Later(again._replace(recovery=Recovery(failure.error, attempts)))
    return GiveUp(failure.error)


def is_crash(kind: str) -> bool:
    """Whether AWS uses this name for a function that ran out of time or memory, or exited."""
    return kind.startswith(("Runtime.", "Sandbox.")) or kind in ("Error", "Lambda.Unknown")


def backoff(policy: Policy, failed: int, chance: float) -> int:
    """The seconds to wait after so many failed attempts. They double, up to a limit."""
    ceiling = min(policy.backoff * 2 ** min(failed - 1, 20), max(policy.backoff, MAX_BACKOFF))
    return math.ceil(ceiling * (1 + chance) / 2)
