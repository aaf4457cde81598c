"""The release deploys a stack and keeps sending to it, while today's code is deployed over it."""

import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aws_adapter.loopback import provider_environment
from engine.harness import PARALLEL, REGION, ROOT, TOOLS
from release.stored import HOLD_DATA
from support import eventually

RELEASE = "2874e49"
PROGRAM = Path(__file__).parent / "upgrade"
HELD = ("ordered--", "parts--", "later--")
"""These components' queues are not read until the upgrade is over. The others run all along."""


class Release:
    def __init__(self, process):
        self.process, self.sent = process, 0

    def send(self, count):
        for _ in range(count):
            print(self.sent, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "sent\n"
            self.sent += 1


@pytest.fixture
def stack(engine):
    return engine.stack(PROGRAM, {"version": "release"}, project="upgrade")


def unpack_release(engine, code):
    """Put the release's code in a new folder, and return an environment that runs it."""
    code.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=code, check=True)
    return {
        **{key: value for key, value in os.environ.items() if not key.startswith("AWS_")},
        **engine.environment,
        **{k: v for k, v in provider_environment(engine.environment).items() if "PROXY" not in k},
        "AWS_DEFAULT_REGION": REGION,
        "PATH": f"{TOOLS / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": f"{code / 'components'}:{code / 'functions'}",
    }


@pytest.fixture
def release(engine, stack, tmp_path):
    code = tmp_path / "release"
    environment = unpack_release(engine, code)
    with subprocess.Popen(
        [sys.executable, PROGRAM / "as_release.py", code, str(PARALLEL)],
        cwd=stack.auto.workspace.work_dir,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield Release(process)


def switch_held_queues(stack, enabled):
    for mapping in stack.resources(":EventSourceMapping"):
        if mapping["urn"].split("::")[-1].startswith(HELD):
            functions = stack.engine.client("lambda")
            functions.update_event_source_mapping(UUID=mapping["id"], Enabled=enabled)


def filled_queues(stack):
    def count(url):
        name = "ApproximateNumberOfMessages"
        found = stack.engine.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=[name])
        return int(found["Attributes"][name])

    return [each["urn"].split("::")[-1] for each in stack.resources(":Queue") if count(each["id"])]


def holders_of_data(stack):
    return {(each["type"], each["id"]) for each in stack.resources() if each["type"] in HOLD_DATA}


def arrivals(bodies):
    """Counts each flow and number. A group is a list, and an answer has its message as `input`."""
    messages = [each for body in bodies for each in (body if isinstance(body, list) else [body])]
    return Counter((each["flow"], each["n"]) for each in (m.get("input", m) for m in messages))


def test_an_upgrade_with_messages_in_flight_loses_none_and_replaces_no_data(engine, stack, release):
    release.send(7)
    engine.wait(timeout=240)
    switch_held_queues(stack, enabled=False)
    release.send(6)
    live, outputs, holders = stack.operations(), stack.outputs, holders_of_data(stack)
    assert {each.component for each in live.dead_letters()} == {"ordered", "steps", "parts", "loop"}
    eventually(lambda: all(held in " ".join(filled_queues(stack)) for held in HELD))

    stack.cli("config", "set", "version", "today")
    with ThreadPoolExecutor(1) as pool:
        upgrade = pool.submit(stack.up)
        while not upgrade.done():
            release.send(1)
            time.sleep(3)
    # Senders that are not upgraded still work. This also fills the last group of ten.
    release.send(10 - release.sent % 10)

    changes = upgrade.result()
    assert any(op == "update" and type_.endswith(":Function") for op, type_, *_ in changes)
    assert [c for c in changes if c[1] in HOLD_DATA and c[0] not in ("create", "update")] == []
    assert holders <= holders_of_data(stack)

    switch_held_queues(stack, enabled=True)
    engine.wait(timeout=300)
    live = stack.operations()
    live.redrive()
    for token in set(engine.take(outputs["tokens"])):
        assert live.resume("answered", token, "yes")
    engine.wait(timeout=300)

    # The emulator delivers once, so nothing may arrive twice either.
    expected = Counter((flow, n) for flow in outputs["refs"] for n in range(release.sent))
    arrived, deadline = Counter(), time.monotonic() + 90
    while expected - arrived and time.monotonic() < deadline:
        time.sleep(1)
        arrived += arrivals(engine.take(outputs["out"]))
    assert live.dead_letters() == []
    assert arrived == expected
    assert stack.preview() == []
