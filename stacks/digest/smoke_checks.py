"""Asks a real account what fanfold assumes of AWS, where the docs leave room for doubt.

Each check makes what it needs under a name that starts with "fanfold-smoke-", and removes it.
"""

import json
import platform
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError

from fanfold_tools.operations import OperationError, Operations
from fanfold_tools.operations.activity import read_lines, search_lines
from fanfold_tools.operations.pause import pause, unpause
from fanfold_tools.operations.queue_reading import depth

KEY = "a b+c.txt"
POLL_SECONDS = 5.0
PATIENCE_SECONDS = 15 * 60
_T = TypeVar("_T")


class Finding(NamedTuple):
    question: str
    observed: str
    assumed: str | None = None
    """None for a figure that is only reported."""

    @property
    def differs(self) -> bool:
        return self.assumed not in (None, self.observed)


class Checks:
    def __init__(self, stack: Operations, chain: str, started: float) -> None:
        """`chain` is that of a run which began at the time `started`, and has ended."""
        self.stack, self.client = stack, stack.client
        self.chain, self.started = chain, started
        self.name = f"fanfold-smoke-{uuid.uuid4().hex[:12]}"
        self.undo = ExitStack()

    def run(self) -> Iterator[Finding]:
        of_services = self.logs, self.keys, self.buses, self.attributes, self.counts
        for check in *of_services, self.timeouts, self.pausing:
            try:
                with self.undo:
                    yield from check()
            except (BotoCoreError, ClientError, OperationError) as error:
                yield Finding(f"The check of {check.__name__}", f"failed: {error}", "it runs")

    def logs(self) -> Iterator[Finding]:
        beginning, since = self.chain[:8], self.started - 300
        _eventually(lambda: any(search_lines(self.stack, since, self.chain)), "a log line")
        found = any(line.chain == self.chain for line in search_lines(self.stack, since, beginning))
        yield Finding("A log filter matches the start of a word", str(found), "True")

    def keys(self) -> Iterator[Finding]:
        s3, events, name = self.client("s3"), self.client("events"), self.name
        region = s3.meta.region_name
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
        s3.create_bucket(Bucket=name, **({} if region == "us-east-1" else place))
        self.undo.callback(s3.delete_bucket, Bucket=name)
        self.undo.callback(s3.delete_object, Bucket=name, Key=KEY)
        pattern = {"source": ["aws.s3"], "detail": {"bucket": {"name": [name]}}}
        rule = events.put_rule(Name=name, EventPattern=json.dumps(pattern))["RuleArn"]
        self.undo.callback(events.delete_rule, Name=name)
        bucket = f"arn:{s3.meta.partition}:s3:::{name}"
        url, arn = self._queue("keys", {"events": rule, "s3": bucket})
        events.put_targets(Rule=name, Targets=[{"Id": "queue", "Arn": arn}])
        self.undo.callback(events.remove_targets, Rule=name, Ids=["queue"])
        notifications = {
            "EventBridgeConfiguration": {},
            "QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}],
        }
        s3.put_bucket_notification_configuration(
            Bucket=name, NotificationConfiguration=notifications
        )
        keys: dict[str, str] = {}

        def both_have_come() -> bool:
            # New notifications take minutes to come into effect, so it uploads again each time.
            s3.put_object(Bucket=name, Key=KEY, Body=b"")
            for body in self._take(url):
                match body:
                    case {"detail": {"object": {"key": key}}}:
                        keys["EventBridge"] = key
                    case {"Records": [{"s3": {"object": {"key": key}}}]}:
                        keys["S3"] = key
            return len(keys) == 2

        _eventually(both_have_come, "S3's events")
        yield Finding(f"EventBridge gives the key {KEY!r} as", keys["EventBridge"], KEY)
        yield Finding("S3's own notification gives it as", keys["S3"], "a+b%2Bc.txt")

    def buses(self) -> Iterator[Finding]:
        events = self.client("events")

        def put(source: str) -> str:
            entry = {"EventBusName": self.name, "Source": source, "DetailType": "t", "Detail": "{}"}
            return _answer(
                lambda: events.put_events(Entries=[entry])["Entries"][0].get("ErrorCode")
            )

        yield Finding("An event for a bus that does not exist is", put("smoke"), "accepted")
        described = _answer(lambda: events.describe_event_bus(Name=self.name).get("ErrorCode"))
        yield Finding("Describing that bus gives", described, "ResourceNotFoundException")
        events.create_event_bus(Name=self.name)
        self.undo.callback(events.delete_event_bus, Name=self.name)
        yield Finding(
            "An event from aws.s3 gives", put("aws.s3"), "NotAuthorizedForSourceException"
        )

    def attributes(self) -> Iterator[Finding]:
        sns = self.client("sns")
        topic = sns.create_topic(Name=self.name)["TopicArn"]
        self.undo.callback(sns.delete_topic, TopicArn=topic)
        for what, kind, text, assumed in (
            ("an emoji", "String", "🦊", "refused"),
            ("an emoji that JSON has escaped", "String.Array", json.dumps(["🦊"]), "accepted"),
            ("a list of objects", "String.Array", '[{"a": 1}]', "refused"),
        ):
            attributes = {"a": {"DataType": kind, "StringValue": text}}
            try:
                sns.publish(TopicArn=topic, Message="1", MessageAttributes=attributes)
                observed = "accepted"
            except ClientError as error:
                code = error.response["Error"]["Code"]
                observed = "refused" if "Parameter" in code else code
            yield Finding(f"An SNS attribute with {what} is", observed, assumed)

    def counts(self) -> Iterator[Finding]:
        sqs, (url, _) = self.client("sqs"), self._queue("counts", {})
        for number in range(3):
            sqs.send_message(QueueUrl=url, MessageBody=str(number))
        sent = time.monotonic()
        _eventually(lambda: depth(sqs, url).total == 3, "SQS's count")
        yield Finding("Seconds until SQS counts 3 messages", f"{time.monotonic() - sent:.0f}")
        peek = {"QueueUrl": url, "WaitTimeSeconds": 1, "VisibilityTimeout": 0}
        empty = sum(not sqs.receive_message(**peek).get("Messages") for _ in range(30))
        yield Finding("Polls of 1 second that find none of them, of 30", str(empty))

    def timeouts(self) -> Iterator[Finding]:
        """The handler runs in a process of its own, which the runtime must be allowed to stop."""
        dlq = self.stack.manifest("slow").dead_letter_queues["worker"]
        self.undo.callback(self.client("sqs").purge_queue, QueueUrl=dlq.url)
        stuck = self.stack.send("slow", 600)
        [letter] = _eventually(
            lambda: self.stack.dead_letters("slow", chain=stuck), "A dead letter"
        )
        cause = letter.error.partition(":")[0]
        yield Finding("A handler that overruns is dead-lettered with", cause, "TimeoutError")
        since, following = time.time() - 300, self.stack.send("slow", 0)
        line, *_ = _eventually(lambda: [*read_lines(self.stack, since, following)], "A log line")
        yield Finding("The message after it ends as", line.outcome, "ok")

    def pausing(self) -> Iterator[Finding]:
        self.undo.callback(unpause, self.stack, "feeds")
        pause(self.stack, "feeds")
        self.stack.send("feeds", {})
        url = self.stack.manifest("feeds").queues["fanfold-relay"].url
        # Taking the record out keeps a second run from starting while the stack is destroyed.
        [record, *_] = _eventually(lambda: self._take(url), "Lambda's failure record")
        condition = record["requestContext"]["condition"]
        yield Finding("A paused function's event is kept as", condition, "ZeroReservedConcurrency")

    def _queue(self, suffix: str, senders: dict[str, str]) -> tuple[str, str]:
        """Its URL and ARN. `senders` has, by service, the ARN of a resource that may send to it."""
        sqs = self.client("sqs")
        url = sqs.create_queue(QueueName=f"{self.name}-{suffix}")["QueueUrl"]
        self.undo.callback(sqs.delete_queue, QueueUrl=url)
        described = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        arn = described["Attributes"]["QueueArn"]
        statements = [
            {
                "Effect": "Allow",
                "Principal": {"Service": f"{service}.amazonaws.com"},
                "Action": "sqs:SendMessage",
                "Resource": arn,
                "Condition": {"ArnEquals": {"aws:SourceArn": source}},
            }
            for service, source in senders.items()
        ]
        if statements:
            policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
            sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": policy})
            # S3 tests the policy at once, and a change can take a minute to come into effect.
            time.sleep(12 * POLL_SECONDS)
        return url, arn

    def _take(self, url: str) -> list[Any]:
        sqs = self.client("sqs")
        answer = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=1)
        for message in (messages := answer.get("Messages", [])):
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return [json.loads(message["Body"]) for message in messages]


def _answer(call: Callable[[], str | None]) -> str:
    """The error's code, whether it is raised or returned."""
    try:
        return call() or "accepted"
    except ClientError as error:
        return str(error.response["Error"]["Code"])


def _eventually(look: Callable[[], _T], what: str) -> _T:
    end = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > end:
            raise OperationError(f"{what} did not come in {PATIENCE_SECONDS} seconds")
        time.sleep(POLL_SECONDS)
    return found


def report(region: str, findings: Sequence[Finding], errors: Sequence[str]) -> str:
    """The text to send back. It names no account."""
    packages = [f"{name} {version(name)}" for name in ("pulumi-fanfold", "pulumi", "pulumi-aws")]
    lines = [", ".join([*packages, f"Python {platform.python_version()}", region or "no region"])]
    for each in findings:
        verdict = "DIFFERS" if each.differs else "ok" if each.assumed else "figure"
        assumed = f" (fanfold assumes: {each.assumed})" if each.differs else ""
        lines.append(f"{verdict:8}{each.question}: {each.observed}{assumed}")
    lines += [f"{'ERROR':8}{error}" for error in errors]
    return re.sub(r"arn:\S+|\b\d{12}\b", "<hidden>", "\n".join(lines))
