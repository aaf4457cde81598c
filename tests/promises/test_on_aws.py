"""Promises that rest on how Lambda and the other services really behave."""

import json
import os
import subprocess
import sys
import time
import zipfile

import pytest
from awslambdaric.lambda_context import LambdaContext

from promises.fakes import RuntimeApi

KINDS = ("worker", "step")


def resource(stack, kind, name):
    [found] = [each for each in stack.resources if each.type.endswith(kind) and each.name == name]
    return found


def test_a_slow_import_is_not_killed_and_happens_once_for_a_sandbox(real):
    for kind in KINDS:
        real.stack.send(f"slow-{kind}", kind)
    assert sorted(real.results()) == sorted(KINDS)

    for kind in KINDS:
        assert real.run(f"slow-{kind}", "again") == ["again"]
        assert len(real.notes(f"imports of slow-{kind}")) == 1


def test_a_steps_function_outlasts_its_handlers_timeout_so_that_it_can_hand_on(real):
    assert resource(real.stack, ":Function", "punctual--sleep").inputs["timeout"] >= 2 + 10

    assert real.run("punctual", 5) == []
    [error] = real.errors("punctual")
    assert "timed out after 2" in error


@pytest.mark.parametrize("trouble", ["throttled", "stalled"])
def test_a_troubled_hand_over_neither_runs_the_handler_again_nor_uses_an_attempt(
    real, service, trouble
):
    before = [real.errors(f"hand-over-{kind}") for kind in KINDS]
    for kind in KINDS:
        real.stack.send(f"hand-over-{kind}", f"{trouble} {kind}")
    real.results()

    assert [real.errors(f"hand-over-{kind}") for kind in KINDS] == before
    for kind in KINDS:
        assert service.published.count(f"{trouble} {kind}") == 1
        assert len(real.notes(f"{trouble} {kind}")) == 1


@pytest.mark.parametrize("letter", ["c", '"', "\N{GRINNING FACE}"])
def test_the_longest_ids_fit_the_limits_of_a_bus(real, service, letter):
    service.events.clear()
    real.run("to-bus", letter * 1024, chain=letter * 1024)

    [event] = service.events
    events = real.stack.client("events").meta.service_model
    longest = events.shape_for("EventResource").metadata["max"]
    assert all(len(resource) <= longest for resource in event.get("Resources", []))


def test_an_item_whose_attribute_sns_would_refuse_is_published_all_the_same(real):
    items = [{"tag": "nice \N{GRINNING FACE}"}, {"tag": [{"a": 1}]}, {"tag": ["a", 1]}]
    real.results("overheard")

    assert real.run("tagged", items) == [items]

    sent = [each.get("MessageAttributes", {}).get("tag") for each in real.results("overheard")]
    arrays = [json.loads(each["Value"]) for each in sent if each and "Array" in each["Type"]]
    assert arrays == [["a", 1]]
    assert all(ord(letter) <= 0xFFFF for each in sent if each for letter in each["Value"])


def test_a_number_attribute_is_a_number_though_sns_gives_lambda_only_text(real):
    real.results("overheard")
    assert real.run("direct", [{"n": 7}]) == [[{"n": 7}, {"n": 7}]]

    [notification] = real.results("overheard")
    for attribute in notification["MessageAttributes"].values():
        attribute["Type"] = "String"
    worker = resource(real.stack, ":Function", "direct--worker")
    real.stack.client("lambda").invoke(
        FunctionName=worker.outputs["name"],
        Payload=json.dumps({"Records": [{"EventSource": "aws:sns", "Sns": notification}]}),
    )

    assert real.results() == [[{"n": 7}, {"n": 7}]]


@pytest.fixture(scope="module")
def runtime_client_output(process_lab, tmp_path_factory):
    """What a worker's zip prints for two invocations under AWS's own runtime client."""
    function = resource(process_lab.stack, ":Function", "context--worker").inputs
    task = tmp_path_factory.mktemp("task")
    with zipfile.ZipFile(function["code"].path) as archive:
        archive.extractall(task)
    queue = resource(process_lab.stack, ":Queue", "context--worker--queue")
    log = tmp_path_factory.mktemp("log") / "output"
    with RuntimeApi() as api, log.open("wb") as output:
        env = os.environ | function["environment"]["variables"]
        env |= {
            "AWS_LAMBDA_RUNTIME_API": api.address,
            "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
            "AWS_REGION": "us-east-1",
            "LAMBDA_TASK_ROOT": str(task),
        }
        command = [sys.executable, "-m", "awslambdaric", function["handler"]]
        with subprocess.Popen(command, cwd=task, env=env, stdout=output, stderr=output) as client:
            try:
                for name in ("first", "second"):
                    event = {"Records": [record(name, queue.outputs["arn"])]}
                    answer = api.invoke(f"{name}-request", event)
                    assert answer == ("response", {"batchItemFailures": []}), log.read_text()
            finally:
                client.kill()
    return log.read_text().splitlines()


def record(text, queue):
    sent = str(int(time.time() * 1000))
    return {
        "messageId": text,
        "receiptHandle": text,
        "body": text,
        "attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": sent},
        "eventSource": "aws:sqs",
        "eventSourceARN": queue,
    }


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_workers_log_line_has_the_id_of_its_own_request(runtime_client_output, name):
    [line] = [each for each in runtime_client_output if each.endswith(f"handling {name}")]
    assert line.split("\t")[2] == f"{name}-request"


def test_a_workers_context_has_all_that_lambdas_has(runtime_client_output):
    lines = [each for each in runtime_client_output if each.startswith("context {")]
    seen = json.loads(lines[1].removeprefix("context "))

    public = {name for name in dir(LambdaContext("", None, None, 0)) if not name.startswith("_")}
    assert public <= set(seen.pop("names"))
    assert seen == {
        "request": "second-request",
        "tenant": "tenant of second-request",
        "identity": "caller of second-request",
        "custom": {"for": "second-request"},
        "trace": "Root=second-request",
    }
    assert "context.log for second" in runtime_client_output
