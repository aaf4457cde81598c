"""How a long list is shared between invocations."""

import json
from collections import Counter
from types import SimpleNamespace

import boto3
import pytest
from moto import mock_aws

from fanfold.aws.cloud import Cloud
from fanfold.contract.wiring import Target, Wiring
from fanfold.execution.runtime import Runtime
from fanfold.fanout import split

PEERS = {
    "self": Target("function", "arn:aws:lambda:us-east-1:123456789012:function:f", bucket="ours"),
    "relay": Target("queue", "arn:aws:sqs:us-east-1:123456789012:r", "url", bucket="ours"),
    "topic": Target("topic", "arn:aws:sns:us-east-1:123456789012:t", bucket="ours"),
}


class Recorder(Cloud):
    def __init__(self):
        super().__init__()
        self.waiting, self.published, self.refused = [], Counter(), None
        self.retries = []

    def client(self, service, region=""):
        return super().client(service, region) if service == "s3" else self

    def sleep(self, seconds):
        pass

    def invoke(self, Payload, **_):
        self.waiting.append(json.loads(Payload))

    def send_message_batch(self, Entries, **_):
        self.retries += [json.loads(entry["MessageBody"]) for entry in Entries]
        return {}

    def publish_batch(self, PublishBatchRequestEntries, **_):
        items = {e["Id"]: json.loads(e["Message"])["n"] for e in PublishBatchRequestEntries}
        self.published.update(n for n in items.values() if n != self.refused)
        return {"Failed": [{"Id": i, "Code": "X"} for i, n in items.items() if n == self.refused]}


@pytest.fixture
def runtime():
    with mock_aws():
        boto3.client("s3").create_bucket(Bucket="ours")
        runtime = Runtime(Wiring("split", "c", "load", "ours", peers=PEERS, retries=1), Recorder())
        runtime.context = SimpleNamespace(aws_request_id="request")
        runtime.handle = split.start(runtime)
        runtime.handle([{"n": n} for n in range(12_000)])
        yield runtime


def finish(runtime):
    """The most invocations that were under way at once."""
    waiting, most = runtime.cloud.waiting, 0
    while waiting:
        most = max(most, len(waiting))
        runtime.handle(waiting.pop(0))
    return most


def test_a_long_list_is_published_once_by_a_few_invocations_at_a_time(runtime):
    assert finish(runtime) == runtime.cloud.sizes.publishers
    assert runtime.cloud.published == Counter(range(12_000))


def test_a_chunk_that_fails_holds_up_no_other_and_its_retry_repeats_no_other(runtime):
    runtime.cloud.refused, first = 7, runtime.cloud.waiting.pop(0)
    runtime.handle(first)
    assert len(runtime.cloud.retries) == 1
    finish(runtime)
    assert runtime.cloud.published == Counter(n for n in range(12_000) if n != 7)

    runtime.cloud.refused = None
    runtime.handle(first)
    assert runtime.cloud.waiting == []
    assert runtime.cloud.published[7] == 1
