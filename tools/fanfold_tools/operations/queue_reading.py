"""Reads through an SQS queue, and leaves in it whatever is not deleted.

SQS cannot list a queue. Its counts can be a minute old, a poll can be empty by chance, and a
message that another reader has received is hidden. So a reading polls whatever the count says,
tries again while it has found fewer than the count, and then says how many it may have missed.
"""

from collections.abc import Generator, Iterator
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from fanfold.contract.limits import BATCH_ENTRIES
from fanfold_tools.operations.live_stack import LiveStack

Received = dict[str, Any]
# For how long a reader hides what it has received, which matters if it is killed. The time grows
# with the queue, so that the first messages stay hidden until the last are read.
_LEAST_HIDDEN_SECONDS = 10
_READ_PER_SECOND = 100
# SQS hides at most this many messages at once. The cap also keeps the time far below 12 hours.
_MOST_IN_FLIGHT = 120_000
_EMPTY_POLLS = 3


class Depth(NamedTuple):
    waiting: int
    in_flight: int
    delayed: int

    @property
    def total(self) -> int:
        return self.waiting + self.in_flight + self.delayed


def depth(sqs: Any, url: str) -> Depth:
    names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
    counts = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=names)["Attributes"]
    return Depth(*(int(counts.get(name, 0)) for name in names))


def next_moment(stack: LiveStack, url: str) -> float:
    """Wait for a time, by SQS's clock, that is after all that has been sent so far."""
    if not stack.lag.counts:
        return stack.cloud.now() + 0.001
    answer = stack.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
    # The header is rounded down to the second.
    date = parsedate_to_datetime(answer["ResponseMetadata"]["HTTPHeaders"]["date"])
    stack.cloud.sleep(1)
    return date.timestamp() + 1


def may_hold_messages(stack: LiveStack, url: str) -> bool:
    sqs = stack.client("sqs")
    if depth(sqs, url).total:
        return True
    polls = range(_EMPTY_POLLS if stack.lag.counts else 0)
    peek = {"QueueUrl": url, "VisibilityTimeout": 0, "WaitTimeSeconds": 1}
    return any(sqs.receive_message(**peek).get("Messages") for _ in polls)


class Reading:
    """Gives each message that was sent before the time `until`, once."""

    def __init__(self, stack: LiveStack, url: str, until: float) -> None:
        self._sqs = stack.client("sqs")
        self._cloud = stack.cloud
        self._is_exact = not stack.lag.counts
        self._url = url
        self._until = until
        self._held: dict[str, str] = {}
        self._found: set[str] = set()
        counted = depth(self._sqs, url)
        self._expected, self._hidden_by_others = counted.total, counted.in_flight
        self._found_at = self._cloud.now()

    @property
    def unread(self) -> int:
        """How many more SQS counted than this has found."""
        return max(0, self._expected - len(self._found))

    def messages(self) -> Generator[Received, None, None]:
        """Close the generator to make the messages visible again."""
        while True:
            try:
                yield from self._read_what_is_visible()
            finally:
                self._release()
            if not (self.unread and self._may_wait_longer() and self._more_may_show()):
                return
            # Two readers each hide a part from the other, so they must not try again together.
            self._cloud.sleep(0.5 + 2 * self._cloud.chance())

    def delete(self, message_id: str) -> None:
        self._sqs.delete_message(QueueUrl=self._url, ReceiptHandle=self._held.pop(message_id))

    def _read_what_is_visible(self) -> Iterator[Received]:
        received, empty_polls = set[str](), 0
        while empty_polls < (1 if self._is_exact else _EMPTY_POLLS):
            batch = self._sqs.receive_message(
                QueueUrl=self._url,
                MaxNumberOfMessages=BATCH_ENTRIES,
                VisibilityTimeout=self._hidden_seconds(),
                # A short poll asks only some of SQS's servers.
                WaitTimeSeconds=0 if self._is_exact else 1,
                MessageSystemAttributeNames=["All"],
                MessageAttributeNames=["All"],
            ).get("Messages", [])
            ids = {each["MessageId"] for each in batch}
            self._held |= {each["MessageId"]: each["ReceiptHandle"] for each in batch}
            empty_polls = 0 if ids - received else empty_polls + 1
            received |= ids
            for each in batch:
                is_newer = int(each["Attributes"]["SentTimestamp"]) >= self._until * 1000
                if not is_newer and each["MessageId"] not in self._found:
                    self._found.add(each["MessageId"])
                    yield each
                    self._found_at = self._cloud.now()
            # New messages may keep coming for ever.
            if not self._may_wait_longer():
                return

    def _hidden_seconds(self) -> int:
        count = min(max(self._expected, len(self._held)), _MOST_IN_FLIGHT)
        return _LEAST_HIDDEN_SECONDS + count // _READ_PER_SECOND

    def _may_wait_longer(self) -> bool:
        """Whether to go on polling: for as long as a killed reader could still hide messages."""
        return self._cloud.now() < self._found_at + self._hidden_seconds() + 5

    def _more_may_show(self) -> bool:
        """The visible count cannot tell, since a FIFO queue gives only the first ten of a group."""
        if not self._is_exact:
            return True
        # What was hidden before this pass may have come back just after its last poll.
        before, self._hidden_by_others = (
            self._hidden_by_others,
            depth(self._sqs, self._url).in_flight,
        )
        return bool(before or self._hidden_by_others)

    def _release(self) -> None:
        entries = [
            {"Id": str(number), "ReceiptHandle": handle, "VisibilityTimeout": 0}
            for number, handle in enumerate(self._held.values())
        ]
        self._held = {}
        for start in range(0, len(entries), BATCH_ENTRIES):
            batch = entries[start : start + BATCH_ENTRIES]
            self._sqs.change_message_visibility_batch(QueueUrl=self._url, Entries=batch)
