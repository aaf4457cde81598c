"""What the end-to-end tests share."""

import json
import time
from pathlib import Path

import pulumi
import pulumi_aws as aws
import pytest

import pulumi_fanfold as ff
from fanfold.contract.codec import json_or_text
from fanfold_tools import local_stack, memory_stack

APP = Path(__file__).parent / "app"
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


# For a fixture's `params`. The local stack checks IAM, and the same tests keep the two alike.
BOTH_STACKS = [pytest.param(memory_stack, id="memory"), pytest.param(local_stack, id="local")]


def work(function):
    return f"{APP}/work.{function}"


def sink(name, **inputs):
    """A queue to send results to, exported under its name."""
    queue = aws.sqs.Queue(name, max_message_size=2**20, **inputs)
    pulumi.export(name, queue.url)
    return queue


class Props:
    """The queue of notes and the bucket of switches that the handlers in app/work.py use."""

    def __init__(self):
        self.notes = sink("notes")
        self.switches = aws.s3.Bucket("switches")
        pulumi.export("switches", self.switches.bucket)

    def handler(self, function, **settings):
        return ff.Handler(
            work(function),
            env={"NOTES": self.notes.url, "SWITCHES": self.switches.bucket},
            grants=[ff.write(self.notes), ff.read(self.switches)],
            **settings,
        )


def mend(stack, switch):
    stack.client("s3").put_object(Bucket=stack.outputs["switches"], Key=switch, Body=b"")


def take(stack, name):
    """Wait for the stack to go quiet, then empty the sink."""
    stack.wait(timeout=240)
    sqs, url, bodies = stack.client("sqs"), stack.outputs[name], []
    asking = {"QueueUrl": url, "MaxNumberOfMessages": 10, "WaitTimeSeconds": 0}
    while batch := sqs.receive_message(**asking).get("Messages"):
        bodies += [json_or_text(message["Body"]) for message in batch]
        handles = [{"Id": m["MessageId"], "ReceiptHandle": m["ReceiptHandle"]} for m in batch]
        sqs.delete_message_batch(QueueUrl=url, Entries=handles)
    return bodies


def eventually(look, sleep=time.sleep):
    """For what a timer causes, which `stack.wait` does not wait for."""
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        sleep(0.2)
    return found


def members(event):
    return event["data"]["members"]


def letters(stack, name=None, **filters):
    stack.wait(timeout=240)
    return stack.dead_letters(name, **filters)


def invoke(stack, component, function, event, kind="Event"):
    name = stack.manifest(component).functions[function].name
    answer = stack.client("lambda").invoke(
        FunctionName=name, InvocationType=kind, Payload=json.dumps(event)
    )
    return json.loads(answer["Payload"].read() or "null")


def log_lines(stack, component, function):
    group = stack.manifest(component).functions[function].log_group
    pages = stack.client("logs").get_paginator("filter_log_events").paginate(logGroupName=group)
    return [
        line for page in pages for event in page["events"] for line in event["message"].splitlines()
    ]


def living_members(session):
    """Everything that the emulator starts stays in its session."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            found.append(stat.parent.name)
    return found
