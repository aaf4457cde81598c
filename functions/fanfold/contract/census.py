"""What an update asks a component's keeper before it deletes something.

The event is `{"census": [question, …]}`, and the answer has a number for each question. The
program that asks may be a later release than the keeper that answers.
"""

from typing import Literal, NamedTuple

CENSUS = "census"
IS_LAST = "is_last"
"""True in the event of a census after which the update deletes, and asks no more."""
REGION = "region"
"""Where the things to count are, if a move has put the keeper elsewhere."""
CLOSE_URL = "close_url"
"""An event with this key is no census.

It names a function whose `PUBLIC_STATEMENTS` the keeper should remove.
"""
PUBLIC_STATEMENTS = ("FunctionURLAllowPublicAccess", "FunctionURLAllowInvokeAction")
"""The ids of the statements that the provider adds for a URL that it creates open."""
SWITCH_ON = "switch_on"
"""An event with this key lists the URLs of the queues whose pause the keeper should end."""
MOST_COUNTED = 1000
"""Rows, timers and loops are counted by reading each one, so the count stops at this number."""
QUIET_SECONDS = 70
"""SQS's counts can be a minute behind, and a schedule can fire every minute."""
_CATCH_UP = (
    "Its reading of the stream is behind, failing or turned off. "
    "Mend that or turn its triggers on, and let it catch up."
)

Subject = Literal[
    "queue",
    "timer_queue",
    "groups",
    "tokens",
    "kept_answers",
    "runs",
    "queued_runs",
    "queued_messages",
    "held_events",
    "timers",
    "loops",
    "visits",
    "kept_batches",
    "unread_changes",
    "traffic",
]


class Question(NamedTuple):
    subject: Subject
    name: str
    """The URL, name or ARN by which AWS's API knows the thing. Some have more, after a space:

    - "visits": the table, and the step.
    - "held_events": the bucket, and the function.
    - "unread_changes": the stream, and the function that reads it.
    - "traffic": a log group, and any terms that a line must have to count.
    """
    seconds: int = 0
    """For "traffic" and "unread_changes": how long there must have been no sign of any."""


class Work(NamedTuple):
    """One kind of work that a deletion would lose."""

    label: str
    noun: str
    remedy: str
    question: Question

    def describe(self, count: int) -> str:
        if self.question.subject == "traffic":
            return f"{self.label} is still getting messages. {self.remedy}"
        if self.question.subject == "unread_changes":
            return f"{self.label} may not have read all of its table's changes. {_CATCH_UP}"
        is_cut_short = count == MOST_COUNTED and not self.question.subject.endswith("queue")
        number = f"{'at least ' * is_cut_short}{count:,}"
        return f"{self.label} has {number} {self.noun}{'s' * (count > 1)}. {self.remedy}"
